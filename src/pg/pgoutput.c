/* Every byte is read through take(). Reading past the end spoils the input, after which all reads give
 * nothing, so a message is judged once, at its end. */
#include "pg/pgoutput.h"

#include <endian.h>

static struct slice spoil(struct slice *input) {
    return *input = (struct slice){0};
}

static struct slice take(struct slice *input, size_t size) {
    struct slice taken = {input->data, size};

    if (!input->data || size > input->size)
        return spoil(input);
    input->data += size;
    input->size -= size;
    return taken;
}

static uint64_t take_number(struct slice *input, size_t size) {
    struct slice bytes = take(input, size);
    uint64_t number = 0;

    if (bytes.data)
        memcpy((char *)&number + sizeof number - size, bytes.data, size);
    return be64toh(number);
}

static struct slice take_string(struct slice *input) {
    struct slice string = take(input, input->data ? strnlen(input->data, input->size) : 0);

    take(input, 1);
    return string;
}

static struct slice take_sized(struct slice *input) {
    return take(input, take_number(input, 4));
}

struct slice pgoutput_next_name(struct pgoutput_list *columns) {
    take(&columns->rest, 1); /* flags */
    struct slice name = take_string(&columns->rest);
    take(&columns->rest, 8); /* type and modifier */
    return name;
}

struct slice pgoutput_next_value(struct pgoutput_list *columns) {
    uint64_t form = take_number(&columns->rest, 1);

    if (form == 't')
        return take_sized(&columns->rest);
    return form == 'n' ? (struct slice){0} : spoil(&columns->rest);
}

static struct pgoutput_list take_list(struct slice *input, struct slice (*next)(struct pgoutput_list *)) {
    size_t count = take_number(input, 2);
    struct pgoutput_list list = {*input, count};
    struct pgoutput_list walk = list;

    for (size_t i = 0; i < count && walk.rest.data; i++)
        next(&walk);
    *input = walk.rest;
    return list;
}

static enum pgoutput_kind take_change(struct slice *input, struct pgoutput *decoded) {
    switch (take_number(input, 1)) {
    case 'B':
        decoded->lsn = take_number(input, 8);
        decoded->committed_usec = (int64_t)take_number(input, 8);
        decoded->xid = (uint32_t)take_number(input, 4);
        return PGOUTPUT_BEGIN;
    case 'C':
        take(input, 9); /* flags, and where the commit starts */
        decoded->lsn = take_number(input, 8);
        decoded->committed_usec = (int64_t)take_number(input, 8);
        return PGOUTPUT_COMMIT;
    case 'R':
        decoded->relation = (uint32_t)take_number(input, 4);
        take_string(input); /* schema */
        take_string(input); /* table */
        take(input, 1);     /* replica identity */
        decoded->columns = take_list(input, pgoutput_next_name);
        return PGOUTPUT_RELATION;
    case 'I':
        decoded->relation = (uint32_t)take_number(input, 4);
        if (take_number(input, 1) != 'N')
            spoil(input);
        decoded->columns = take_list(input, pgoutput_next_value);
        return PGOUTPUT_INSERT;
    case 'M':
        decoded->transactional = take_number(input, 1) & 1;
        decoded->lsn = take_number(input, 8);
        decoded->prefix = take_string(input);
        decoded->content = take_sized(input);
        return PGOUTPUT_MESSAGE;
    case 'Y':
    case 'O':
    case 'U':
    case 'D':
    case 'T':
        take(input, input->size);
        return PGOUTPUT_OTHER;
    default:
        spoil(input);
        return PGOUTPUT_OTHER;
    }
}

bool pgoutput_decode(struct slice input, struct pgoutput *decoded) {
    uint64_t envelope = take_number(&input, 1);

    *decoded = (struct pgoutput){.kind = PGOUTPUT_KEEPALIVE};
    if (envelope == 'k') {
        decoded->lsn = take_number(&input, 8);
        decoded->sent_usec = (int64_t)take_number(&input, 8);
        decoded->reply_wanted = take_number(&input, 1) != 0;
    } else if (envelope == 'w') {
        take(&input, 16); /* positions that rows share, and that are of no use for resuming */
        decoded->sent_usec = (int64_t)take_number(&input, 8);
        decoded->kind = take_change(&input, decoded);
    } else {
        return false;
    }
    return input.data && input.size == 0;
}

/* One more than the digit's value, or 0. */
static const unsigned char hex_digits[256] = {
    ['0'] = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, ['a'] = 11, 12, 13, 14, 15, 16,
};

bool pgoutput_unhex(struct slice printed, struct text *out) {
    size_t before = out->size;

    if (!slice_equal(take(&printed, 2), slice_of("\\x")) || printed.size % 2 != 0)
        return false;
    char *bytes = text_extend(out, printed.size / 2);
    for (size_t i = 0; i < printed.size; i += 2) {
        int high = hex_digits[(unsigned char)printed.data[i]] - 1;
        int low = hex_digits[(unsigned char)printed.data[i + 1]] - 1;
        if (high < 0 || low < 0) {
            text_truncate(out, before);
            return false;
        }
        *bytes++ = (char)(high << 4 | low);
    }
    return true;
}

void pgoutput_feedback(char message[static PGOUTPUT_FEEDBACK_SIZE], uint64_t received, uint64_t flushed,
                       bool reply_wanted) {
    /* Written, flushed, applied, and a clock that the server only displays. */
    const uint64_t fields[] = {htobe64(received), htobe64(flushed), htobe64(flushed), 0};

    message[0] = 'r';
    memcpy(message + 1, fields, sizeof fields);
    message[1 + sizeof fields] = (char)reply_wanted;
}
