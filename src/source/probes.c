#include "source/probes.h"

#include "base/clock.h"

enum {
    PROBES_AT_ONCE = 32,
    ROUND_MS = 250,
    ASKED_ROUND_MS = 5,
    HEAVY_ROUND_MS = 1000,
    FORWARD_MS = 1000,
};

/* Of one past the limit, only whether it is still there is of interest. */
static bool is_loaded(const struct probes *probes, const struct due_hold *hold) {
    return hold->size <= probes->outbox->most_event_bytes;
}

static void launch(struct probes *probes, const struct due_hold *hold, struct event *event) {
    struct flow *flow = probes->outbox->flow;

    if (lanes_newest(flow->lanes, event)) {
        free(event);
        return;
    }
    event->is_probe = true;
    event->hold = hold->key;
    flow_enter(flow, event);
    lanes_add(flow->lanes, event);
}

/* If the row is gone or has been changed, the scan is the one to tell what comes next. */
static void judge(struct probes *probes, const struct due_hold *hold, const PGresult *page) {
    for (int at = 0; at < PQntuples(page); at++) {
        struct page_row row = store_row(page, at);
        if (row.seq != hold->seq || row.xmin != hold->xmin)
            continue;
        if (is_loaded(probes, hold))
            launch(probes, hold, store_event(probes->stores[hold->origin], page, at));
        return;
    }
    holds_lift(probes->holds, hold->key, false);
}

/* Reads the events of those holds that are in one store, and are to be loaded or not. */
static bool probe_alike(struct probes *probes, const struct due_hold *due, size_t count, enum origin origin,
                        bool loaded, struct error *error) {
    AUTO(pg_parameters_free) struct pg_parameters parameters = {0};
    AUTO(PQclear) PGresult *page = NULL;
    const struct due_hold *chosen[PROBES_AT_ONCE];
    struct range places[PROBES_AT_ONCE];
    size_t chosen_count = 0;

    for (const struct due_hold *hold = due; hold < due + count; hold++)
        if (hold->origin == origin && is_loaded(probes, hold) == loaded) {
            chosen[chosen_count] = hold;
            places[chosen_count++] = (struct range){hold->seq, hold->seq};
        }
    if (chosen_count > 0 && probes->stores[origin]) {
        struct ranges ranges = {places, chosen_count};
        struct page_request request = {&ranges, 2 * chosen_count,
                                       loaded ? probes->outbox->most_event_bytes : 0, 0};
        struct pg_statement statement = store_statement(probes->stores[origin], &request, &parameters);
        page = pg_run(probes->outbox->conn, &statement, error);
        if (!page)
            return false;
    }
    for (size_t i = 0; i < chosen_count; i++)
        judge(probes, chosen[i], page);
    return true;
}

static size_t count_affordable(const struct probes *probes, const struct due_hold *due, size_t count) {
    size_t bytes = 0;

    for (size_t i = 0; i < count; i++) {
        if (bytes > flow_chunk(probes->outbox->flow))
            return i;
        bytes += is_loaded(probes, &due[i]) ? due[i].size : 0;
    }
    return count;
}

static bool bring_forward(struct probes *probes, uint64_t shards, struct error *error) {
    int64_t began_usec = clock_usec();

    if (began_usec / 1000 < probes->forward_due_ms)
        return true;
    bool brought = holds_bring_forward(probes->holds, shards, error);
    probes->forward_due_ms =
        LESSER(clock_after_rest_ms(began_usec, FORWARD_MS), clock_ms() + 20 * FORWARD_MS);
    return brought;
}

bool probes_work(struct probes *probes, uint64_t shards, struct error *error) {
    struct due_hold due[PROBES_AT_ONCE];

    if (clock_ms() < probes->due_ms)
        return true;
    probes->due_ms = clock_ms() + ROUND_MS;
    int found = holds_find_due(probes->holds, shards, due, PROBES_AT_ONCE, error);
    if (found <= 0)
        return found == 0;

    size_t count = count_affordable(probes, due, (size_t)found);
    if (due[count - 1].asked)
        probes->due_ms = clock_ms() + ASKED_ROUND_MS;
    else if (count < (size_t)found)
        probes->due_ms = clock_ms() + HEAVY_ROUND_MS;
    if (!holds_postpone(probes->holds, due, count, error))
        return false;
    for (enum origin origin = ORIGIN_TABLE; origin <= ORIGIN_QUEUE; origin++)
        if (!probe_alike(probes, due, count, origin, true, error) ||
            !probe_alike(probes, due, count, origin, false, error))
            return false;
    return (count == (size_t)found && found < PROBES_AT_ONCE) || bring_forward(probes, shards, error);
}
