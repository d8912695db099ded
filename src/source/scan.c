/* A lower number can commit after a higher one, so a cursor would lose events, or let a later event of an
 * aggregate pass an earlier one. The scan keeps the set of numbers that it has not seen instead. Each read
 * covers all of that set from the bottom up, under one snapshot: if it finds an event, it finds every earlier
 * one of that aggregate. Gaps leave the set once the horizon has passed them.
 *
 * Rows of held aggregates and of other instances' shards count as seen. Whatever could make them wanted again
 * shows in the guard that follows each read; that read is then dropped, and the scan starts again. */
#include "source/scan.h"

#include "base/clock.h"
#include "source/horizon.h"

enum {
    MOST_ROWS = 8192,
    SMALL_ROW_BYTES = 4096,
    FIRST_GUESS_OF_WEIGHT = 1024,
    /* What a page may come to, in chunks, when its rows are much larger than the last one's. */
    WORST_PAGE_CHUNKS = 8,
};

struct scan {
    struct open_outbox *outbox;
    struct store *store;
    char *peek_sql;
    struct horizon *horizon; /* NULL for the queue, which has one writer */
    int64_t first;
    int64_t last;
    struct ranges unseen;
    int64_t highest_seen;
    bool exhausted;

    uint64_t shards; /* what `unseen` was made under */
    int64_t rewinds;

    size_t largest_bytes; /* of a row, lately */
    size_t usual_weight;  /* of an event */
    bool knows_durable;
    uint32_t durable_xmin; /* transactions before it are on disk */
};

/* What a read has been sorted into. */
struct harvest {
    struct events events;
    int64_t *seen;
    size_t seen_count;
    size_t largest_bytes;
    bool undurable;
};

struct scan *scan_new(struct open_outbox *outbox, struct store *store, int64_t first, int64_t last) {
    struct scan *scan = must_malloc(sizeof *scan);

    *scan = (struct scan){.outbox = outbox,
                          .store = store,
                          .peek_sql = store_peek_sql(store),
                          .first = first,
                          .last = last,
                          .usual_weight = FIRST_GUESS_OF_WEIGHT};
    if (store_origin(store) == ORIGIN_TABLE)
        scan->horizon = horizon_new(outbox->table->sequence_oid);
    scan_start_again(scan);
    return scan;
}

void scan_free(struct scan *scan) {
    if (!scan)
        return;
    horizon_free(scan->horizon);
    ranges_free(&scan->unseen);
    free(scan->peek_sql);
    free(scan);
}

static void go_back(struct scan *scan, int64_t from) {
    const struct live_events *live = &scan->outbox->flow->live[store_origin(scan->store)];
    const struct event *event = NULL;
    size_t count = 0;

    TAILQ_FOREACH (event, live, live)
        count++;
    AUTO(free) int64_t *numbers = must_calloc(count + 1, sizeof *numbers);
    count = 0;
    TAILQ_FOREACH (event, live, live)
        numbers[count++] = event_seq(event);
    numbers_sort(numbers, count);
    ranges_reset(&scan->unseen, LESSER(from, ranges_lowest(&scan->unseen)), scan->last);
    ranges_remove(&scan->unseen, numbers, count);
    scan->exhausted = false;
}

void scan_start_again(struct scan *scan) {
    if (scan->horizon)
        horizon_forget(scan->horizon);
    scan->highest_seen = INT64_MIN;
    scan->rewinds = scan->outbox->guard->rewinds;
    go_back(scan, scan->first);
}

static struct page_request plan_page(const struct scan *scan) {
    size_t chunk = flow_chunk(scan->outbox->flow);
    size_t most_bytes =
        LESSER(GREATER(2 * scan->largest_bytes, SMALL_ROW_BYTES), scan->outbox->most_event_bytes);
    size_t most_rows = LESSER(chunk / scan->usual_weight, WORST_PAGE_CHUNKS * chunk / most_bytes);

    return (struct page_request){&scan->unseen, LESSER(most_rows + 1, MOST_ROWS), most_bytes, scan->shards};
}

static size_t gap_count(const struct scan *scan) {
    return scan->unseen.count > 0 ? scan->unseen.count - 1 : 0;
}

/* Returns false if the read must be dropped. */
static bool trust(struct scan *scan, const PGresult *look) {
    const struct guard *guard = scan->outbox->guard;
    struct progress progress = {scan->highest_seen, ranges_lowest(&scan->unseen), gap_count(scan)};
    int64_t from = 0;

    if (look)
        horizon_take_look(scan->horizon, look, &progress, clock_ms());
    if (guard->rewinds != scan->rewinds)
        scan_start_again(scan);
    else if (scan->horizon && horizon_writer_ended(scan->horizon, &guard->snapshot, &from))
        go_back(scan, from);
    else
        return !guard->changed && !guard->paused;
    return false;
}

/* Stops before a row that was too large to load, and once it has more than a chunk. */
static void reap(struct scan *scan, const PGresult *page, const struct page_request *request,
                 struct harvest *harvest) {
    size_t chunk = flow_chunk(scan->outbox->flow);

    for (int at = 0; at < PQntuples(page) && harvest->events.weight < chunk + chunk / 4; at++) {
        struct page_row row = store_row(page, at);
        harvest->largest_bytes = GREATER(harvest->largest_bytes, row.size);
        if (row.size > request->most_bytes && request->most_bytes < scan->outbox->most_event_bytes)
            return;
        harvest->seen[harvest->seen_count++] = row.seq;
        if (!row.wanted)
            continue;
        events_push(&harvest->events, store_event(scan->store, page, at));
        harvest->undurable |= !scan->knows_durable || !xid_precedes(row.xmin, scan->durable_xmin);
    }
}

/* With synchronous_commit = off a row is visible before it is on disk, and a crash could undo a published
 * event. A commit of ours that waits for the disk takes all earlier ones along. */
static bool make_durable(struct scan *scan, const struct harvest *harvest, struct error *error) {
    static const struct pg_statement flush = {
        "SELECT set_config('synchronous_commit', 'local', true), setval('outboxd.flush', 1)", .often = true};
    const struct guard *guard = scan->outbox->guard;

    if (!scan->horizon || (guard->unflushed && !harvest->undurable))
        return true;
    if (guard->unflushed && !pg_discard(pg_run(scan->outbox->conn, &flush, error)))
        return false;
    scan->knows_durable = true;
    scan->durable_xmin = guard->snapshot.xmin;
    return true;
}

static void take(struct scan *scan, struct harvest *harvest, int64_t decided) {
    struct flow *flow = scan->outbox->flow;
    int64_t covered = scan->exhausted ? INT64_MAX : INT64_MIN;

    if (harvest->seen_count > 0) {
        int64_t highest = harvest->seen[harvest->seen_count - 1];
        scan->highest_seen = GREATER(scan->highest_seen, highest);
        covered = GREATER(covered, highest);
    }
    ranges_remove(&scan->unseen, harvest->seen, harvest->seen_count);
    int64_t through = LESSER(covered, scan->horizon ? decided : scan->highest_seen);
    if (through > INT64_MIN)
        ranges_remove_through(&scan->unseen, through);

    scan->largest_bytes = GREATER(harvest->largest_bytes, scan->largest_bytes / 2);
    scan->usual_weight = harvest->events.count > 0
                             ? harvest->events.weight / harvest->events.count
                             : GREATER(scan->usual_weight / 2, FIRST_GUESS_OF_WEIGHT / 2);
    for (struct event *event = NULL; (event = events_pop(&harvest->events));) {
        flow_enter(flow, event);
        lanes_add(flow->lanes, event);
    }
}

static PGresult *fetch(struct scan *scan, const struct page_request *request, struct error *error) {
    AUTO(pg_parameters_free) struct pg_parameters parameters = {0};
    struct pg_statement statement = store_statement(scan->store, request, &parameters);

    return pg_run(scan->outbox->conn, &statement, error);
}

static bool exceeds_server_limit(const struct error *error) {
    return strcmp(error->sqlstate, "54000") == 0;
}

/* A few kilobytes of jsonb can print as more than the server's limit, which fails the whole page. Reading
 * its rows one by one finds which. Returns false if none is to blame. */
static bool condemn_unprintable(struct scan *scan, const struct page_request *request, struct error *error) {
    AUTO(PQclear)
    PGresult *page =
        fetch(scan, &(struct page_request){request->ranges, request->most_rows, 0, request->shards}, error);

    for (int at = 0; at < PQntuples(page); at++) {
        struct page_row row = store_row(page, at);
        struct ranges alone = {&(struct range){row.seq, row.seq}, 1};
        struct page_request one = {&alone, 1, request->most_bytes, request->shards};
        if (!row.wanted || pg_discard(fetch(scan, &one, error)))
            continue;
        if (exceeds_server_limit(error))
            store_condemn(scan->store, &row);
        return exceeds_server_limit(error);
    }
    return false;
}

int scan_read(struct scan *scan, uint64_t shards, struct error *error) {
    struct open_outbox *outbox = scan->outbox;
    AUTO(pg_parameters_free) struct pg_parameters parameters = {0};
    struct pg_statement statements[3];
    PGresult *results[COUNT_OF(statements)] = {0};
    size_t count = 0;

    if (shards != scan->shards || outbox->guard->rewinds != scan->rewinds)
        scan_start_again(scan);
    scan->shards = shards;
    scan->exhausted = false;
    struct page_request request = plan_page(scan);
    int64_t decided = scan->horizon ? horizon_decided(scan->horizon) : 0;

    statements[count++] = store_statement(scan->store, &request, &parameters);
    if (scan->horizon && horizon_wants_look(scan->horizon, gap_count(scan), clock_ms()))
        statements[count++] = horizon_statement(scan->horizon);
    statements[count++] = guard_statement(outbox->guard, GUARD_QUICK);
    pg_send(outbox->conn, statements, count);
    if (!pg_await(outbox->conn, results, error))
        return exceeds_server_limit(error) && condemn_unprintable(scan, &request, error) ? 0 : -1;
    AUTO(PQclear) PGresult *page = results[0];
    AUTO(PQclear) PGresult *look = count == COUNT_OF(statements) ? results[1] : NULL;
    AUTO(PQclear) PGresult *sighting = results[count - 1];
    guard_take(outbox->guard, GUARD_QUICK, sighting);
    if (!trust(scan, look))
        return 0;

    size_t rows = (size_t)PQntuples(page);
    AUTO(free) int64_t *seen = must_calloc(rows + 1, sizeof *seen);
    struct harvest harvest = {.seen = seen};
    reap(scan, page, &request, &harvest);
    if (!make_durable(scan, &harvest, error)) {
        events_free(&harvest.events);
        return -1;
    }
    scan->exhausted = harvest.seen_count == rows && rows < request.most_rows;
    take(scan, &harvest, decided);
    return (int)harvest.seen_count;
}

int scan_read_if_any(struct scan *scan, uint64_t shards, struct error *error) {
    if (!scan_is_exhausted(scan) || shards != scan->shards || gap_count(scan) > 0 ||
        (scan->horizon && horizon_has_passed_writer(scan->horizon)))
        return scan_read(scan, shards, error);

    struct pg_statement peek = {scan->peek_sql, PG_TEXT_VALUES(PG_NUMBER(scan_floor(scan))), .often = true};
    AUTO(PQclear) PGresult *any = pg_run(scan->outbox->conn, &peek, error);
    if (!any)
        return -1;
    return PQntuples(any) > 0 ? scan_read(scan, shards, error) : 0;
}

bool scan_is_exhausted(const struct scan *scan) {
    return scan->exhausted && scan->rewinds == scan->outbox->guard->rewinds;
}

int64_t scan_floor(const struct scan *scan) {
    return ranges_lowest(&scan->unseen);
}
