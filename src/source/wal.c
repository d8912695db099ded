/* An aggregate's pending events may lie in three places. From the oldest to the newest: the table's rows from
 * before the stream, the queue, and the stream. So a streamed event goes on only while the first two are read
 * to their end, and if its aggregate is held, it goes to the end of the queue. */
#include "base/clock.h"
#include "source/queue.h"
#include "source/scan.h"
#include "source/source.h"
#include "source/stream.h"

enum {
    /* A stream that cannot be decoded starts well, and fails a moment later. */
    PROOF_MS = 1000
};

struct wal {
    struct source source;
    int64_t proven_ms;
    struct open_outbox *outbox;
    struct scan *scans[ORIGIN_STREAM]; /* the table's is NULL if there is nothing to catch up */
    struct stream *stream;
    struct events arrived; /* streamed, and not yet in the lanes or the queue */
};

static struct scan *older_scan(const struct wal *wal) {
    for (size_t i = 0; i < COUNT_OF(wal->scans); i++)
        if (wal->scans[i] && !scan_is_exhausted(wal->scans[i]))
            return wal->scans[i];
    return NULL;
}

/* A hold may be the work of an instance that was taken for dead. It must not split a lane of streamed events:
 * should that lane be queued later, it would come after its own later events. */
static bool has_streamed_lane(const struct wal *wal, const struct event *event) {
    const struct event *newest = lanes_newest(wal->outbox->flow->lanes, event);

    return newest && newest->origin == ORIGIN_STREAM;
}

static bool divert_held(struct wal *wal, struct error *error) {
    struct open_outbox *outbox = wal->outbox;
    size_t count = wal->arrived.count;
    AUTO(free) bool *held = must_calloc(count, sizeof *held);
    AUTO(free) struct event **diverted = must_calloc(count, sizeof(struct event *));
    size_t diverted_count = 0;
    size_t at = 0;

    if (!queue_find_held(outbox, &wal->arrived, held, error))
        return false;
    for (struct event *event = wal->arrived.first; event && !older_scan(wal); event = event_next(event))
        if (held[at++] && !has_streamed_lane(wal, event))
            diverted[diverted_count++] = event;
    if (!queue_add(outbox, diverted, diverted_count, error))
        return false;
    for (; count > 0; count--) {
        struct event *event = events_pop(&wal->arrived);
        if (event->origin == ORIGIN_QUEUE)
            flow_end(outbox->flow, event);
        else
            events_push(&wal->arrived, event);
    }
    return true;
}

static bool admit(struct wal *wal, struct error *error) {
    if (!stream_sift(wal->stream, &wal->arrived, error))
        return false;
    if (wal->arrived.count > 0 && wal->outbox->guard->has_holds && !divert_held(wal, error))
        return false;
    if (older_scan(wal))
        return true;
    while (wal->arrived.first)
        lanes_add(wal->outbox->flow->lanes, events_pop(&wal->arrived));
    return true;
}

/* What has arrived may be what fills the budget, and it cannot leave before the older events. */
static bool reads_older(const struct wal *wal, const struct demand *demand) {
    return !demand->ending && (demand->has_room || wal->outbox->flow->weight == wal->arrived.weight);
}

static bool reads_stream(const struct wal *wal, const struct demand *demand) {
    return demand->has_room && !wal->source.broken && wal->arrived.count == 0 &&
           (!demand->ending || stream_is_in_transaction(wal->stream));
}

static bool read_older(struct wal *wal, struct scan *scan, struct error *error) {
    struct live_events *rows = &wal->outbox->flow->live[ORIGIN_TABLE];
    const struct event *known = TAILQ_LAST(rows, live_events);

    if (scan_read(scan, ALL_SHARDS, error) < 0)
        return false;
    for (const struct event *row = known ? TAILQ_NEXT(known, live) : TAILQ_FIRST(rows); row;
         row = TAILQ_NEXT(row, live))
        stream_note_caught_up(wal->stream, row);
    return true;
}

static bool work(struct source *source, const struct demand *demand, struct error *error) {
    struct wal *wal = (struct wal *)source;
    struct scan *scan = older_scan(wal);

    if (source->row_missed)
        stream_doubt_table(wal->stream);
    if (!source->broken && !stream_tend(wal->stream, error)) {
        source->broken = true;
        return false;
    }
    source->slot_lag_bytes = stream_lag_bytes(wal->stream);
    source->proven = clock_ms() >= wal->proven_ms;
    if (scan)
        return !reads_older(wal, demand) || read_older(wal, scan, error);

    if (reads_stream(wal, demand))
        source->broken = !stream_read(wal->stream, demand->ending, &wal->arrived, error);
    return (!source->broken || demand->ending) && admit(wal, error);
}

static struct wake wake(const struct source *source, const struct demand *demand) {
    const struct wal *wal = (const struct wal *)source;

    if (older_scan(wal))
        return (struct wake){reads_older(wal, demand) ? 0 : NEVER, {.fd = -1}};
    if (reads_stream(wal, demand))
        return stream_wake(wal->stream);
    return (struct wake){wal->arrived.count > 0 ? 0 : NEVER, {.fd = -1}};
}

static bool has_loose_ends(const struct source *source) {
    const struct wal *wal = (const struct wal *)source;

    return stream_is_in_transaction(wal->stream) && !source->broken && !older_scan(wal);
}

/* Events that are not confirmed yet go to the queue: the stream would bring them again only together with all
 * that has overtaken them in other aggregates. */
static bool queue_unconfirmed(struct wal *wal, struct error *error) {
    struct live_events *live = &wal->outbox->flow->live[ORIGIN_STREAM];
    struct event *event = NULL;
    size_t count = 0;

    if (!stream_sift(wal->stream, &wal->arrived, error))
        return false;
    TAILQ_FOREACH (event, live, live)
        count++;
    AUTO(free) struct event **events = must_calloc(count + 1, sizeof(struct event *));
    count = 0;
    TAILQ_FOREACH (event, live, live)
        events[count++] = event;
    return queue_add(wal->outbox, events, count, error);
}

static bool finish(struct source *source, struct error *error) {
    struct wal *wal = (struct wal *)source;

    if (source->row_missed)
        stream_doubt_table(wal->stream);
    return (source->broken || stream_is_in_transaction(wal->stream) || queue_unconfirmed(wal, error)) &&
           stream_finish(wal->stream, error);
}

static int64_t lowest_unread(const struct source *source) {
    const struct wal *wal = (const struct wal *)source;
    const struct scan *scan = older_scan(wal);

    if (scan)
        return scan == wal->scans[ORIGIN_TABLE] ? scan_floor(scan) : INT64_MIN;
    return stream_highest_row_seq(wal->stream);
}

static void wal_free(struct source *source) {
    struct wal *wal = (struct wal *)source;

    events_free(&wal->arrived);
    stream_free(wal->stream);
    for (size_t i = 0; i < COUNT_OF(wal->scans); i++) {
        scan_free(wal->scans[i]);
        store_free(source->stores[i]);
    }
    free(wal);
}

static void add_scan(struct wal *wal, enum origin origin, int64_t first, int64_t last) {
    wal->source.stores[origin] = store_new(wal->outbox, origin);
    wal->scans[origin] = scan_new(wal->outbox, wal->source.stores[origin], first, last);
}

struct source *wal_open(struct open_outbox *outbox, struct error *error) {
    static const struct source_methods methods = {work,   wake,          has_loose_ends,
                                                  finish, lowest_unread, wal_free};
    struct stream *stream = stream_open(outbox, error);
    int64_t last = 0;

    if (!stream)
        return NULL;
    struct wal *wal = must_malloc(sizeof *wal);
    *wal = (struct wal){.source = {&methods, .slot_lag_bytes = -1},
                        .proven_ms = clock_ms() + PROOF_MS,
                        .outbox = outbox,
                        .stream = stream};
    if (stream_catches_up(stream, &last))
        add_scan(wal, ORIGIN_TABLE, outbox->table->first_seq, last);
    add_scan(wal, ORIGIN_QUEUE, INT64_MIN, INT64_MAX);
    return &wal->source;
}
