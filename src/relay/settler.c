/* Events gather for a moment in a pile for each way of settling, and go in one statement. Small batches use
 * the outbox's connection. Under load a second one is opened, so that the next chunk is read meanwhile.
 *
 * What a statement leaves, and all of one that fails, goes to a pile of stragglers. That is tried in turns,
 * in batches that halve at each failure, until only the rows at fault are left. */
#include "relay/settler.h"

#include "base/clock.h"
#include "base/fault.h"
#include "base/thread.h"
#include "relay/settling.h"

enum {
    GATHER_MS = 20,
    SPARE_WORTHY_EVENTS = 250,
    SPARE_IDLE_MS = 10 * 1000,
    SPARE_RETRY_MS = 30 * 1000,
    SHORTEST_STRAGGLE_MS = 20,
    LONGEST_STRAGGLE_MS = 1000,
    LASTING_STRAGGLE_MS = 10 * 1000,
    STRAGGLERS = WAY_COUNT,
    PILE_COUNT,
};

struct pile {
    struct events events;
    int64_t due_ms;
};

struct settler {
    struct open_outbox *outbox;
    char *sql[WAY_COUNT];
    struct pile piles[PILE_COUNT];

    struct events batch; /* in flight */
    enum way way;
    bool batch_straggles;
    struct pg_conn *spare;
    int64_t spare_ms; /* when to close it; without one, the earliest time to open one */

    size_t most_stragglers;
    int64_t straggling_ms; /* since when none has been settled */
    struct fault *fault;
    bool missed_row;
};

struct settler *settler_new(struct open_outbox *outbox) {
    struct settler *settler = must_malloc(sizeof *settler);

    *settler = (struct settler){.outbox = outbox, .fault = fault_new(outbox->database->name)};
    for (enum way way = 0; way < WAY_COUNT; way++)
        settler->sql[way] = settling_sql(outbox, way);
    return settler;
}

void settler_free(struct settler *settler) {
    if (!settler)
        return;
    for (size_t i = 0; i < PILE_COUNT; i++)
        events_free(&settler->piles[i].events);
    events_free(&settler->batch);
    for (size_t i = 0; i < WAY_COUNT; i++)
        free(settler->sql[i]);
    pg_close(settler->spare);
    fault_free(settler->fault);
    free(settler);
}

static void pile_up(struct settler *settler, size_t index, struct event *event) {
    struct pile *pile = &settler->piles[index];

    if (pile->events.count == 0)
        pile->due_ms = clock_ms() + GATHER_MS;
    events_push(&pile->events, event);
    size_t chunk = flow_chunk(settler->outbox->flow);
    if (index != STRAGGLERS && pile->events.weight >= chunk && pile->events.weight - event->weight < chunk)
        pile->due_ms = LESSER(pile->due_ms, clock_ms());
}

/* A queued event leaves the queue last: nothing else would lead back to its row. */
void settler_add(struct settler *settler, struct event *event) {
    if (event->has_row)
        pile_up(settler, event->origin == ORIGIN_TABLE ? WAY_PLACE : WAY_SEQ, event);
    else if (event->origin == ORIGIN_QUEUE)
        pile_up(settler, WAY_QUEUE, event);
    else
        flow_end(settler->outbox->flow, event);
}

static void straggle(struct settler *settler, struct event *event) {
    if (!settler->straggling_ms) {
        settler->straggling_ms = clock_ms();
        settler->most_stragglers = SIZE_MAX;
    }
    pile_up(settler, STRAGGLERS, event);
}

static void take_outcome(struct settler *settler, struct event *event, enum outcome outcome) {
    if (settler->way == WAY_QUEUE) {
        flow_end(settler->outbox->flow, event);
    } else if (outcome == OUTCOME_LEFT) {
        straggle(settler, event);
    } else if (outcome == OUTCOME_NOT_FOUND && settler->way == WAY_PLACE) {
        pile_up(settler, WAY_SEQ, event);
    } else {
        settler->missed_row |= outcome == OUTCOME_NOT_FOUND && event->row_expected;
        event->has_row = false;
        settler_add(settler, event);
    }
}

static void raise_fault(struct settler *settler, const struct event *event, const struct error *failure) {
    AUTO(free) char *id = renderer_show(settler->outbox->renderer, event->id);
    struct error error = {0};

    if (failure) {
        error = *failure;
        if (!error.hint[0])
            error_hint(&error, "Check the table's constraints and triggers, and mark in the config.");
    } else {
        error_set(&error, ERROR_DATABASE_QUERY, "its row is locked, or stays pending");
        error_hint(&error,
                   "End the transaction that has locked it; pg_stat_activity lists the open ones. If there "
                   "is none, check the table's triggers, and pending and mark in the config.");
    }
    error_prefix(&error, "could not settle event %s, which is published", id);
    fault_raise(settler->fault, &error, ABOUT(.event_id = id));
}

/* `failure` is NULL if the statement ran. */
static void review_stragglers(struct settler *settler, size_t tried, bool progress,
                              const struct error *failure) {
    struct pile *pile = &settler->piles[STRAGGLERS];
    int64_t now_ms = clock_ms();

    if (pile->events.count == 0) {
        settler->straggling_ms = 0;
        fault_clear(settler->fault, "published events are settled again");
        return;
    }
    if (!failure && !settler->batch_straggles)
        return;
    if (progress)
        settler->straggling_ms = now_ms;
    settler->most_stragglers = failure ? GREATER(tried / 2, 1) : 2 * tried;
    int64_t lasted_ms = now_ms - settler->straggling_ms;
    bool narrowing = progress || (failure && tried > 1);
    pile->due_ms =
        now_ms + (narrowing ? 0 : LESSER(SHORTEST_STRAGGLE_MS + lasted_ms / 4, LONGEST_STRAGGLE_MS));

    bool just_locked =
        !failure || strcmp(failure->sqlstate, "55P03") == 0 || strcmp(failure->sqlstate, "40P01") == 0;
    if (lasted_ms >= (just_locked ? LASTING_STRAGGLE_MS : LONGEST_STRAGGLE_MS))
        raise_fault(settler, pile->events.last, failure);
}

static void take_results(struct settler *settler, PGresult **results) {
    AUTO(free) uint8_t *outcomes = settling_outcomes(settler->way, results, &settler->batch);
    size_t count = settler->batch.count;
    bool progress = false;

    for (size_t i = 0; i < count; i++) {
        progress |= outcomes[i] != OUTCOME_LEFT;
        take_outcome(settler, events_pop(&settler->batch), outcomes[i]);
    }
    for (size_t i = 0; i < SETTLING_RESULTS; i++)
        PQclear(results[i]);
    review_stragglers(settler, count, progress, NULL);
}

static void take_failure(struct settler *settler, const struct error *failure) {
    size_t count = settler->batch.count;

    for (struct event *event = NULL; (event = events_pop(&settler->batch));) {
        /* The statement may have committed after all. */
        event->row_expected &= failure->kind != ERROR_DATABASE_CONNECTION;
        straggle(settler, event);
    }
    review_stragglers(settler, count, false, failure);
}

static void close_spare(struct settler *settler, int64_t reopen_ms) {
    pg_close(TAKE(settler->spare));
    settler->spare_ms = reopen_ms;
}

static void collect(struct settler *settler) {
    PGresult *results[SETTLING_RESULTS] = {0};
    struct error failure;
    enum pg_progress progress = pg_collect(settler->spare, results, &failure);

    if (progress == PG_DONE)
        take_results(settler, results);
    if (progress == PG_FAILED)
        take_failure(settler, &failure);
    if (pg_is_broken(settler->spare))
        close_spare(settler, clock_ms() + LONGEST_STRAGGLE_MS);
}

static bool wants_spare(struct settler *settler) {
    struct error error;

    if (settler->batch.count < SPARE_WORTHY_EVENTS && !settler->batch_straggles)
        return false;
    if (!settler->spare && clock_ms() >= settler->spare_ms && settler->batch.count >= SPARE_WORTHY_EVENTS) {
        settler->spare = pg_connect(&settler->outbox->target, &error);
        settler->spare_ms = clock_ms() + SPARE_RETRY_MS;
        if (!settler->spare)
            log_write(LOG_DEBUG, ABOUT(.database = settler->outbox->database->name),
                      "making do with one connection: %s", error.message);
    }
    if (settler->spare)
        settler->spare_ms = clock_ms() + SPARE_IDLE_MS;
    return settler->spare != NULL;
}

static enum way way_of_straggler(const struct event *event) {
    return event->has_row ? WAY_SEQ : WAY_QUEUE;
}

static void gather(struct settler *settler, size_t index) {
    struct events *events = &settler->piles[index].events;

    settler->batch_straggles = index == STRAGGLERS;
    if (!settler->batch_straggles) {
        settler->way = (enum way)index;
        settler->batch = *events;
        *events = (struct events){0};
        return;
    }
    settler->way = way_of_straggler(events->first);
    while (events->first && way_of_straggler(events->first) == settler->way &&
           settler->batch.count < settler->most_stragglers)
        events_push(&settler->batch, events_pop(events));
}

static bool settle(struct settler *settler, size_t index, struct error *error) {
    PGresult *results[SETTLING_RESULTS] = {0};

    gather(settler, index);
    struct pg_conn *conn = wants_spare(settler) ? settler->spare : settler->outbox->conn;
    settling_send(settler->outbox, conn, settler->way, settler->sql[settler->way], &settler->batch);
    if (conn == settler->spare)
        return true;
    if (pg_await(conn, results, error))
        take_results(settler, results);
    else if (!pg_is_broken(conn))
        take_failure(settler, error);
    return !pg_is_broken(conn);
}

static int64_t pile_due_ms(const struct settler *settler, size_t index, bool hurry) {
    const struct pile *pile = &settler->piles[index];

    if (pile->events.count == 0)
        return NEVER;
    return hurry && index != STRAGGLERS ? pile->due_ms - GATHER_MS : pile->due_ms;
}

static size_t most_due_pile(const struct settler *settler, bool hurry) {
    size_t chosen = 0;

    for (size_t i = 1; i < PILE_COUNT; i++)
        if (pile_due_ms(settler, i, hurry) <= pile_due_ms(settler, chosen, hurry))
            chosen = i;
    return chosen;
}

bool settler_work(struct settler *settler, bool hurry, struct error *error) {
    if (settler->batch.count > 0)
        collect(settler);
    if (settler->batch.count > 0)
        return true;
    if (settler->spare && clock_ms() >= settler->spare_ms)
        close_spare(settler, 0);
    return clock_ms() < settler_due_ms(settler, hurry) ||
           settle(settler, most_due_pile(settler, hurry), error);
}

struct pollfd settler_pollfd(const struct settler *settler) {
    return settler->batch.count > 0 ? pg_pollfd(settler->spare) : (struct pollfd){.fd = -1};
}

int64_t settler_due_ms(const struct settler *settler, bool hurry) {
    return settler->batch.count > 0 ? NEVER : pile_due_ms(settler, most_due_pile(settler, hurry), hurry);
}

bool settler_is_idle(const struct settler *settler) {
    return settler->batch.count == 0 && settler_due_ms(settler, false) == NEVER;
}

bool settler_missed_row(const struct settler *settler) {
    return settler->missed_row;
}
