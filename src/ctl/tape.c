/* An entry is its heading, the size of each value, and the values: the message, then the table's columns. */
#include "ctl/tape.h"

#define NULL_SIZE UINT32_MAX

struct heading {
    int64_t aggregate;
    int64_t rank;
    int64_t skipped_seq;
};

struct position {
    int64_t entries;
    off_t bytes;
};

struct tape {
    struct renderer *renderer;
    FILE *spool;
    size_t value_count;
    uint32_t *sizes;
    struct slice *values;
    struct text bytes; /* of the entry being played */
    struct position recorded;
    struct position kept;
    int64_t played;
};

struct tape *tape_new(const struct history *history, struct renderer *renderer, struct error *error) {
    AUTO(tape_free) struct tape *tape = must_calloc(1, sizeof *tape);

    tape->renderer = renderer;
    tape->value_count = 1 + history->outbox.table->shape.column_count;
    tape->sizes = must_calloc(tape->value_count, sizeof *tape->sizes);
    tape->values = must_calloc(tape->value_count, sizeof *tape->values);
    tape->spool = spool_new(error);
    return tape->spool ? TAKE(tape) : NULL;
}

void tape_free(struct tape *tape) {
    if (!tape)
        return;
    spool_free(tape->spool);
    text_free(&tape->bytes);
    free(tape->sizes);
    free(tape->values);
    free(tape);
}

static struct heading take_row(struct tape *tape, const PGresult *selected) {
    for (size_t i = 0; i < tape->value_count; i++)
        tape->values[i] = pg_slice(selected, 0, SELECTED_MESSAGE + (int)i);
    return (struct heading){pg_binary_integer(selected, 0, SELECTED_AGGREGATE),
                            pg_binary_integer(selected, 0, SELECTED_RANK),
                            pg_binary_integer(selected, 0, SELECTED_SKIPPED)};
}

static struct event *render(const struct tape *tape, struct heading heading) {
    struct event *event = tape->values[0].data ? render_message(tape->renderer, tape->values[0], false)
                                               : render_row(tape->renderer, tape->values + 1, false);

    event->hold = heading.aggregate;
    event->row_seq = heading.rank;
    event->queue_seq = heading.skipped_seq;
    return event;
}

struct event *tape_preview(struct tape *tape, const PGresult *selected) {
    return render(tape, take_row(tape, selected));
}

static void write_bytes(struct tape *tape, const void *bytes, size_t size) {
    if (size > 0)
        tape->recorded.bytes += (off_t)fwrite(bytes, 1, size, tape->spool);
}

bool tape_record(struct tape *tape, const PGresult *selected, struct error *error) {
    struct heading heading = take_row(tape, selected);

    for (size_t i = 0; i < tape->value_count; i++)
        tape->sizes[i] = tape->values[i].data ? (uint32_t)tape->values[i].size : NULL_SIZE;
    write_bytes(tape, &heading, sizeof heading);
    write_bytes(tape, tape->sizes, tape->value_count * sizeof *tape->sizes);
    for (size_t i = 0; i < tape->value_count; i++)
        write_bytes(tape, tape->values[i].data, tape->values[i].size);
    tape->recorded.entries++;
    return spool_check(tape->spool, error);
}

void tape_keep(struct tape *tape) {
    tape->kept = tape->recorded;
}

void tape_undo(struct tape *tape) {
    if (tape->recorded.entries > tape->kept.entries)
        (void)fseeko(tape->spool, tape->kept.bytes, SEEK_SET);
    tape->recorded = tape->kept;
}

int64_t tape_length(const struct tape *tape) {
    return tape->kept.entries;
}

bool tape_rewind(struct tape *tape, struct error *error) {
    return spool_rewind(tape->spool, error);
}

static bool read_bytes(struct tape *tape, void *bytes, size_t size, struct error *error) {
    return fread(bytes, 1, size, tape->spool) == size ||
           (spool_check(tape->spool, error) &&
            error_set(error, ERROR_SYSTEM, "a temporary file was cut short"));
}

bool tape_play(struct tape *tape, struct event **event, struct error *error) {
    struct heading heading;
    size_t size = 0;

    *event = NULL;
    if (tape->played == tape->kept.entries)
        return true;
    if (!read_bytes(tape, &heading, sizeof heading, error) ||
        !read_bytes(tape, tape->sizes, tape->value_count * sizeof *tape->sizes, error))
        return false;
    for (size_t i = 0; i < tape->value_count; i++)
        size += tape->sizes[i] == NULL_SIZE ? 0 : tape->sizes[i];
    text_truncate(&tape->bytes, 0);
    char *at = text_extend(&tape->bytes, size);
    if (!read_bytes(tape, at, size, error))
        return false;
    for (size_t i = 0; i < tape->value_count; i++) {
        tape->values[i] =
            tape->sizes[i] == NULL_SIZE ? (struct slice){0} : (struct slice){at, tape->sizes[i]};
        at += tape->values[i].size;
    }
    tape->played++;
    *event = render(tape, heading);
    return true;
}
