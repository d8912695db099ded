/* Random messages are built as PostgreSQL's protocol describes them, and decoded from the end of a page
 * behind which nothing may be read. */
#include "pg/pgoutput.h"

#include "unit.h"

#include <sys/mman.h>

enum {
    ROUNDS = 3000,
    MOST_COLUMNS = 6,
    LONGEST = 12,
    GUARD_AT = 64 * 1024,
};

struct sample {
    struct text bytes;
    struct pgoutput meant;
    struct slice parts[MOST_COLUMNS];
    char room[MOST_COLUMNS][LONGEST];
};

static uint64_t add_number(struct sample *sample, uint64_t number, int size) {
    for (int i = size - 1; i >= 0; i--)
        *text_extend(&sample->bytes, 1) = (char)(number >> 8 * i);
    return number;
}

static uint64_t add_random(struct sample *sample, int size) {
    uint64_t number = (uint64_t)mrand48() << 32 | (uint32_t)mrand48();

    return add_number(sample, number >> (64 - 8 * size), size);
}

static struct slice add_part(struct sample *sample, size_t index, bool terminated) {
    struct slice part = {sample->room[index], unit_random(LONGEST + 1)};

    for (size_t i = 0; i < part.size; i++)
        sample->room[index][i] = (char)(terminated + unit_random(256 - terminated));
    if (!terminated)
        add_number(sample, part.size, 4);
    text_add_bytes(&sample->bytes, part.data, part.size);
    add_number(sample, 0, terminated);
    return sample->parts[index] = part;
}

static void add_columns(struct sample *sample) {
    sample->meant.columns.count = add_number(sample, unit_random(MOST_COLUMNS + 1), 2);
    for (size_t i = 0; i < sample->meant.columns.count; i++)
        if (sample->meant.kind == PGOUTPUT_RELATION) {
            add_random(sample, 1);
            add_part(sample, i, true);
            add_random(sample, 8);
        } else if (add_number(sample, unit_random(3) ? 't' : 'n', 1) == 't') {
            add_part(sample, i, false);
        }
}

static void make_sample(struct sample *sample) {
    struct pgoutput *meant = &sample->meant;

    text_free(&sample->bytes);
    *sample = (struct sample){.meant.kind = unit_random(PGOUTPUT_OTHER)};
    bool keepalive = add_number(sample, meant->kind == PGOUTPUT_KEEPALIVE ? 'k' : 'w', 1) == 'k';
    if (!keepalive)
        add_random(sample, 8);
    uint64_t sent_lsn = add_random(sample, 8);
    meant->sent_usec = (int64_t)add_random(sample, 8);
    if (keepalive) {
        meant->lsn = sent_lsn;
        meant->reply_wanted = add_number(sample, unit_random(2), 1);
        return;
    }
    add_number(sample, (uint64_t) "kBCRIM"[meant->kind], 1);
    if (meant->kind == PGOUTPUT_MESSAGE) {
        meant->transactional = add_number(sample, unit_random(2), 1);
        meant->lsn = add_random(sample, 8);
        meant->prefix = add_part(sample, 0, true);
        meant->content = add_part(sample, 1, false);
    } else if (meant->kind == PGOUTPUT_RELATION || meant->kind == PGOUTPUT_INSERT) {
        meant->relation = (uint32_t)add_random(sample, 4);
        if (meant->kind == PGOUTPUT_RELATION)
            text_add_bytes(&sample->bytes, "public\0outbox\0d", strlen("public.outbox.d"));
        else
            text_add(&sample->bytes, "N");
        add_columns(sample);
    } else {
        if (meant->kind == PGOUTPUT_COMMIT)
            text_add(&sample->bytes, "fstarting");
        meant->lsn = add_random(sample, 8);
        meant->committed_usec = (int64_t)add_random(sample, 8);
        if (meant->kind == PGOUTPUT_BEGIN)
            meant->xid = (uint32_t)add_random(sample, 4);
    }
}

static bool decode(const char *bytes, size_t size, struct pgoutput *decoded) {
    static char *pages;

    if (!pages) {
        pages = mmap(NULL, 2 * GUARD_AT, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        ck_assert_int_eq(mprotect(pages + GUARD_AT, GUARD_AT, PROT_NONE), 0);
    }
    return pgoutput_decode((struct slice){memcpy(pages + GUARD_AT - size, bytes, size), size}, decoded);
}

static struct slice next_column(struct pgoutput *decoded) {
    return decoded->kind == PGOUTPUT_RELATION ? pgoutput_next_name(&decoded->columns)
                                              : pgoutput_next_value(&decoded->columns);
}

START_TEST(every_message_decodes_to_what_was_meant) {
    struct sample sample = {0};
    const struct pgoutput *meant = &sample.meant;
    struct pgoutput got;

    for (int round = 0; round < ROUNDS; round++) {
        make_sample(&sample);
        ck_assert(decode(sample.bytes.data, sample.bytes.size, &got));
        ck_assert(got.kind == meant->kind && got.lsn == meant->lsn && got.sent_usec == meant->sent_usec &&
                  got.reply_wanted == meant->reply_wanted && got.xid == meant->xid &&
                  got.committed_usec == meant->committed_usec && got.relation == meant->relation &&
                  got.transactional == meant->transactional && got.columns.count == meant->columns.count);
        ck_assert(slice_equal(got.prefix, meant->prefix) && slice_equal(got.content, meant->content));
        for (size_t i = 0; i < meant->columns.count; i++)
            ck_assert(slice_equal(next_column(&got), sample.parts[i]));
    }
    text_free(&sample.bytes);
}
END_TEST

START_TEST(a_message_of_any_other_length_is_refused) {
    struct sample sample = {0};
    struct pgoutput got;
    size_t accepted = 0;

    for (int round = 0; round < ROUNDS; round++) {
        make_sample(&sample);
        size_t right = sample.bytes.size;
        add_random(&sample, 2);
        for (size_t size = 0; size <= sample.bytes.size; size++)
            accepted += size != right && decode(sample.bytes.data, size, &got);
    }
    ck_assert_uint_eq(accepted, 0);
    text_free(&sample.bytes);
}
END_TEST

START_TEST(damage_is_refused_or_leaves_columns_that_end_with_the_input) {
    struct sample sample = {0};
    struct pgoutput got;

    for (int round = 0; round < 20 * ROUNDS; round++) {
        make_sample(&sample);
        sample.bytes.data[unit_random((uint32_t)sample.bytes.size)] = (char)unit_random(256);
        if (!decode(sample.bytes.data, sample.bytes.size, &got) || got.columns.count == 0)
            continue;
        for (size_t i = 0; i < got.columns.count; i++)
            next_column(&got);
        ck_assert(got.columns.rest.data && got.columns.rest.size == 0);
    }
    text_free(&sample.bytes);
}
END_TEST

#define DECODE_CHANGE(change, decoded) decode("w000000001111111122222222" change, 24 + sizeof change, decoded)

START_TEST(other_changes_pass_but_unknown_ones_and_missing_values_do_not) {
    struct pgoutput got;

    ck_assert(DECODE_CHANGE("D1234K\0\1n", &got) && got.kind == PGOUTPUT_OTHER);
    ck_assert(DECODE_CHANGE("I1234N\0\1n", &got) && got.kind == PGOUTPUT_INSERT);
    ck_assert(!DECODE_CHANGE("I1234N\0\1u", &got));
    ck_assert(!DECODE_CHANGE("I1234N\0\1t\377\377\377\377", &got));
    ck_assert(!DECODE_CHANGE("S1234\1", &got));
}
END_TEST

START_TEST(bytea_is_unhexed_or_adds_nothing) {
    static const char *const malformed[] = {NULL, "", "\\", "00", "\\x0", "\\x00g0", "\\x000\377"};
    AUTO(text_free) struct text printed = {0};
    AUTO(text_free) struct text bytes = {0};

    text_add(&printed, "\\x");
    ck_assert(pgoutput_unhex(text_slice(&printed), &bytes));
    for (int byte = 0; byte < 256; byte++)
        text_format(&printed, "%02x", byte);
    ck_assert(pgoutput_unhex(text_slice(&printed), &bytes));
    for (size_t i = 0; i < COUNT_OF(malformed); i++)
        ck_assert(!pgoutput_unhex(slice_of(malformed[i]), &bytes));
    ck_assert_uint_eq(bytes.size, 256);
    for (int byte = 0; byte < 256; byte++)
        ck_assert_int_eq((unsigned char)bytes.data[byte], byte);
}
END_TEST

START_TEST(feedback_confirms_only_what_is_flushed) {
    char message[PGOUTPUT_FEEDBACK_SIZE];

    pgoutput_feedback(message, 0x5252525252525253, 0x4646464646464647, true);
    ck_assert_mem_eq(message, "rRRRRRRRSFFFFFFFGFFFFFFFG\0\0\0\0\0\0\0\0\1", sizeof message);
}
END_TEST

UNIT_MAIN(every_message_decodes_to_what_was_meant, a_message_of_any_other_length_is_refused,
          damage_is_refused_or_leaves_columns_that_end_with_the_input,
          other_changes_pass_but_unknown_ones_and_missing_values_do_not, bytea_is_unhexed_or_adds_nothing,
          feedback_confirms_only_what_is_flushed)
