/* A stream can only resume at a commit, so each event remembers the end of the transaction before its own.
 * The position is that of the oldest event that is neither settled nor queued; with none, it is as far as the
 * server has read, so that a quiet outbox pins no WAL. No transaction is ever held whole. */
#include "source/stream.h"

#include "base/clock.h"
#include "base/thread.h"
#include "source/anchor.h"
#include "source/relation.h"
#include "source/replication.h"
#include "source/sieve.h"

enum {
    STORE_MS = 1000,
    REVIEW_MS = 2000,
    MOST_MESSAGES_AT_ONCE = 20000,
    SIP_USEC = 500, /* a Unix socket holds only about 250 rows */
    LONGEST_GULP_USEC = 8 * 1000,
    MOST_OVERLAPS = 4096,
};

struct transaction {
    bool open;
    uint32_t xid;
    int64_t committed_usec;
    bool covered; /* its inserts are left to the table */
};

/* A row that the catch-up has read, of a transaction that the stream brings too. */
struct overlap {
    int64_t seq;
    uint32_t xid;
};

struct stream {
    struct open_outbox *outbox;
    struct anchor anchor;
    struct replication *replication;
    struct relation *relation;
    struct sieve *sieve; /* may be NULL */
    bool sieve_fits;
    int64_t opened_usec; /* by the server's clock */

    struct overlap overlaps[MOST_OVERLAPS]; /* any more are published twice */
    size_t overlap_count;
    char *message_prefix; /* in the server's encoding */

    struct transaction transaction;
    uint64_t read_lsn; /* every transaction before it has been read */
    int64_t highest_row_seq;
    bool dry; /* the last read took all that had come */

    int64_t store_due_ms;
    int64_t review_due_ms;
};

DEFINE_AUTO(struct stream *, stream_free)

struct stream *stream_open(struct open_outbox *outbox, struct error *error) {
    AUTO(stream_free) struct stream *stream = must_malloc(sizeof *stream);

    *stream =
        (struct stream){.outbox = outbox,
                        .relation = relation_new(&outbox->table->shape, outbox->renderer),
                        .sieve = sieve_new(outbox),
                        .message_prefix = renderer_encode(outbox->renderer, outbox->database->message_prefix),
                        .highest_row_seq = INT64_MIN};
    if (!anchor_open(outbox, &stream->anchor, error))
        return NULL;
    stream->read_lsn = stream->anchor.stored;
    stream->replication = replication_start(outbox, &stream->anchor.standing, error);
    if (!stream->replication || !anchor_store(outbox, &stream->anchor, stream->read_lsn, false, error))
        return NULL;
    stream->opened_usec = clock_usec() - outbox->guard->clock_offset_usec;
    stream->review_due_ms = clock_ms() + REVIEW_MS;
    return TAKE(stream);
}

void stream_free(struct stream *stream) {
    if (!stream)
        return;
    replication_free(stream->replication);
    relation_free(stream->relation);
    sieve_free(stream->sieve);
    anchor_free(&stream->anchor);
    free(stream->message_prefix);
    free(stream);
}

bool stream_catches_up(const struct stream *stream, int64_t *last) {
    *last = stream->anchor.catch_up_to;
    return stream->anchor.catches_up && stream->outbox->database->after_publish != AFTER_KEEP;
}

void stream_note_caught_up(struct stream *stream, const struct event *event) {
    if (stream->overlap_count < MOST_OVERLAPS && !snapshot_sees_end(&stream->anchor.covered, event->xmin))
        stream->overlaps[stream->overlap_count++] = (struct overlap){event->row_seq, event->xmin};
}

static bool was_caught_up(const struct stream *stream, const struct event *event) {
    for (size_t i = 0; event->row_seq <= stream->anchor.catch_up_to && i < stream->overlap_count; i++)
        if (stream->overlaps[i].seq == event->row_seq && stream->overlaps[i].xid == stream->transaction.xid)
            return true;
    return false;
}

static void add_event(struct stream *stream, struct event *event, struct events *events) {
    event->origin = ORIGIN_STREAM;
    event->xmin = stream->transaction.xid;
    event->resume_lsn = stream->read_lsn;
    event->born_usec = stream->transaction.committed_usec + stream->outbox->guard->clock_offset_usec;
    flow_enter(stream->outbox->flow, event);
    events_push(events, event);
}

static struct event *render_insert(struct stream *stream, const struct slice *row) {
    const struct open_outbox *outbox = stream->outbox;
    const struct anchor *anchor = &stream->anchor;
    struct event *event = relation_is_complete(stream->relation)
                              ? render_row(outbox->renderer, row, true)
                              : render_incomplete(outbox->renderer, row, true);

    event->unsifted = stream->sieve_fits;
    if (outbox->database->after_publish == AFTER_KEEP)
        return event;
    event_set_row(event, shape_value(&outbox->table->shape, row, ROLE_SEQUENCE));
    stream->highest_row_seq = GREATER(stream->highest_row_seq, event->row_seq);
    /* After a crash, older rows may have been settled by the relay itself. */
    event->row_expected = event->row_seq > anchor->catch_up_to &&
                          (anchor->was_at_rest || stream->transaction.committed_usec > stream->opened_usec);
    return event;
}

static bool take_insert(struct stream *stream, const struct pgoutput *insert, struct events *events,
                        struct error *error) {
    const struct open_outbox *outbox = stream->outbox;

    if (insert->relation != outbox->table->oid || stream->transaction.covered)
        return true;
    const struct slice *row = relation_row(stream->relation, insert->columns);
    if (!row)
        return error_set(error, ERROR_SLOT, "the stream has an insert that does not fit its table");
    /* History that is copied into the table is no news. */
    bool published =
        !outbox->database->pending && shape_value(&outbox->table->shape, row, ROLE_PUBLISHED_AT).data;
    if (published && outbox->database->after_publish != AFTER_KEEP)
        return true;
    AUTO(free) struct event *event = render_insert(stream, row);
    if (!was_caught_up(stream, event))
        add_event(stream, TAKE(event), events);
    return true;
}

static bool take_message(struct stream *stream, const struct pgoutput *message, struct events *events,
                         struct error *error) {
    const struct open_outbox *outbox = stream->outbox;
    const struct anchor *anchor = &stream->anchor;

    switch (message->kind) {
    case PGOUTPUT_KEEPALIVE:
        if (!stream->transaction.open)
            stream->read_lsn = GREATER(stream->read_lsn, message->lsn);
        break;
    case PGOUTPUT_BEGIN:
        stream->transaction = (struct transaction){true, message->xid, message->committed_usec,
                                                   message->lsn < anchor->covered_until &&
                                                       snapshot_sees_end(&anchor->covered, message->xid)};
        break;
    case PGOUTPUT_COMMIT:
        stream->transaction.open = false;
        stream->read_lsn = GREATER(stream->read_lsn, message->lsn);
        break;
    case PGOUTPUT_RELATION:
        if (message->relation != outbox->table->oid)
            break;
        relation_describe(stream->relation, message->columns);
        stream->sieve_fits = stream->sieve && sieve_fits(stream->sieve, stream->relation);
        /* A table that is back in its publication is described anew, before an insert can pass the gap. */
        return anchor_review(stream->outbox, &stream->anchor, error);
    case PGOUTPUT_INSERT:
        return take_insert(stream, message, events, error);
    case PGOUTPUT_MESSAGE:
        /* One that is not transactional survives a rollback. */
        if (message->transactional && slice_equal(message->prefix, slice_of(stream->message_prefix)))
            add_event(stream, render_message(outbox->renderer, message->content, true), events);
        break;
    case PGOUTPUT_OTHER:
        break;
    }
    return true;
}

/* The server sends row by row, and passing each on at once would multiply the work of the relay and of Kafka.
 * The further the stream is behind, the less a pause adds to its delay. Returns true if it has paused. */
static bool await_more(const struct events *events, int64_t began_usec) {
    int64_t now_usec = clock_usec();
    int64_t gulp_usec = LESSER((now_usec - events->last->born_usec) / 8, LONGEST_GULP_USEC);

    return now_usec + SIP_USEC <= began_usec + gulp_usec && thread_poll(NULL, 0, now_usec + SIP_USEC);
}

bool stream_read(struct stream *stream, bool to_commit, struct events *events, struct error *error) {
    int64_t began_usec = clock_usec();
    size_t sipped = 0;
    struct pgoutput message;

    stream->dry = false;
    for (int i = 0;
         i < MOST_MESSAGES_AT_ONCE && !stream->dry && events->weight < flow_chunk(stream->outbox->flow);
         i++) {
        if (to_commit && !stream->transaction.open)
            break;
        enum pg_progress progress = replication_receive(stream->replication, &message, error);
        if (progress == PG_FAILED || (progress == PG_DONE && !take_message(stream, &message, events, error)))
            return false;
        if (progress == PG_WAITING) {
            stream->dry = events->count == sipped || !await_more(events, began_usec);
            sipped = events->count;
        }
    }
    return true;
}

bool stream_sift(struct stream *stream, struct events *events, struct error *error) {
    return !stream->sieve || sieve_sift(stream->sieve, events, error);
}

struct wake stream_wake(const struct stream *stream) {
    return (struct wake){stream->dry ? NEVER : 0, replication_pollfd(stream->replication)};
}

bool stream_is_in_transaction(const struct stream *stream) {
    return stream->transaction.open;
}

void stream_doubt_table(struct stream *stream) {
    stream->anchor.row_missed = true;
}

static bool store_position(struct stream *stream, bool last, struct error *error) {
    const struct event *oldest = TAILQ_FIRST(&stream->outbox->flow->live[ORIGIN_STREAM]);
    uint64_t position = oldest ? oldest->resume_lsn : stream->read_lsn;
    bool news =
        position > stream->anchor.stored || (stream->anchor.row_missed && !stream->anchor.standing.doubt);

    if (!last && (!news || clock_ms() < stream->store_due_ms))
        return true;
    stream->store_due_ms = clock_ms() + STORE_MS;
    return anchor_store(stream->outbox, &stream->anchor, position,
                        last && !oldest && !stream->transaction.open, error);
}

bool stream_tend(struct stream *stream, struct error *error) {
    if (clock_ms() >= stream->review_due_ms) {
        stream->review_due_ms = clock_ms() + REVIEW_MS;
        if (!anchor_review(stream->outbox, &stream->anchor, error))
            return false;
    }
    return store_position(stream, false, error) &&
           replication_confirm(stream->replication, stream->anchor.stored, error);
}

bool stream_finish(struct stream *stream, struct error *error) {
    struct error ignored; /* the stored position is the one that counts */

    if (!store_position(stream, true, error))
        return false;
    replication_confirm(stream->replication, stream->anchor.stored, &ignored);
    return true;
}

int64_t stream_lag_bytes(const struct stream *stream) {
    return stream->anchor.standing.facts.lag_bytes;
}

int64_t stream_highest_row_seq(const struct stream *stream) {
    return stream->highest_row_seq;
}
