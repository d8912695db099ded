#include "source/session.h"

#include "base/clock.h"
#include "base/thread.h"
#include "pg/backlog.h"
#include "relay/leases.h"
#include "source/shift.h"

enum {
    TICK_MS = 400,
    GAUGE_MS = 1000,
    SHIFT_END_MS = 3000,
    SHIFT_RETRY_MS = 1000,
    LEAVING_MS = 600, /* of the time to stop in */
    LONGEST_SILENCE_MS = 160 * 1000,
};

struct session {
    struct post *post;
    struct open_outbox outbox;
    struct leases *leases;
    struct holds *holds;
    struct shift *shift; /* NULL between shifts */
    int64_t tick_due_ms;
    int64_t gauge_due_ms;
    int64_t shift_due_ms;
    int64_t stop_ms; /* NEVER until it is asked to */
    bool over;
};

void post_fail(struct post *post, const struct error *error) {
    /* Giving up on a server is part of stopping. */
    if (!thread_stopping() || error->kind != ERROR_DATABASE_CONNECTION)
        fault_raise(post->fault, error, NULL);
    post->failing = true;
    post->status.state = FLOW_FAILING;
}

bool post_be_more_patient(struct post *post) {
    if (post->silence_ms >= LONGEST_SILENCE_MS)
        return false;
    post->silence_ms *= 2;
    return true;
}

static void recover(struct post *post) {
    if (post->failing)
        fault_clear(post->fault, "the database is served again");
    post->failing = false;
}

struct session *session_open(struct post *post, struct error *error) {
    const struct database_settings *database = post->database;
    AUTO(session_free) struct session *session = must_malloc(sizeof *session);
    struct open_outbox *outbox = &session->outbox;

    *session = (struct session){.post = post, .stop_ms = NEVER};
    *outbox = (struct open_outbox){
        .database = database,
        .most_event_bytes = post->most_event_bytes,
        .target = {database->conninfo, &database->password, .purpose = PG_RELAY,
                   .silence_ms = post->silence_ms},
        .flow = post->flow,
    };
    outbox->conn = pg_connect(&outbox->target, error);
    post->status.connected = outbox->conn != NULL;
    outbox->table = outbox->conn ? table_open(outbox->conn, database, error) : NULL;
    outbox->guard = outbox->table ? guard_new(outbox->conn, outbox->table, error) : NULL;
    if (!outbox->guard)
        return NULL;
    outbox->renderer = renderer_new(database, &outbox->table->shape, post->most_event_bytes, error);
    if (!outbox->renderer)
        return NULL;
    session->leases = leases_new(outbox);
    session->holds = holds_new(outbox);
    return TAKE(session);
}

void session_free(struct session *session) {
    if (!session)
        return;
    shift_free(session->shift);
    holds_free(session->holds);
    leases_free(session->leases);
    renderer_free(session->outbox.renderer);
    guard_free(session->outbox.guard);
    table_free(session->outbox.table);
    pg_close(session->outbox.slot_maker);
    pg_close(session->outbox.conn);
    free(session);
}

static bool must_close(const struct session *session) {
    return session->stop_ms != NEVER || session->outbox.guard->changed;
}

/* A stream cannot be shared. */
static uint64_t workable_shards(const struct session *session) {
    uint64_t shards = leases_shards(session->leases);
    bool partial_stream = session->outbox.database->source == SOURCE_WAL && shards != ALL_SHARDS;

    return must_close(session) || session->outbox.guard->paused || partial_stream ? 0 : shards;
}

static enum flow_state state_of(const struct session *session) {
    if (session->outbox.guard->paused && !session->shift &&
        !lanes_have_waves_out(session->outbox.flow->lanes))
        return FLOW_PAUSED;
    if (session->post->failing)
        return FLOW_FAILING;
    return session->shift || leases_shards(session->leases) ? FLOW_RELAYING : FLOW_STANDBY;
}

/* Sorts trouble: returns false if the session cannot go on. */
static bool endure(struct session *session, const struct error *error) {
    struct post *post = session->post;

    if (pg_is_broken(session->outbox.conn))
        return false;
    if (strcmp(error->sqlstate, "57014") == 0 && strstr(error->message, "timeout") &&
        post_be_more_patient(post))
        return false;
    post_fail(post, error);
    return true;
}

static bool tick(struct session *session, struct error *error) {
    struct post *post = session->post;
    struct presence presence = {post->instance_id, state_of(session), cluster_connected(post->cluster),
                                post->status.events_per_second};
    bool ticked = leases_tick(session->leases, &presence, error);

    session->tick_due_ms = clock_ms() + TICK_MS;
    if (!ticked && error->kind == ERROR_DATABASE_QUERY)
        error_prefix(error, "could not renew the leases in outboxd.instances");
    return ticked;
}

/* A missing object or right is better explained by opening the table anew. But that repeats the events that
 * are not settled, so it is done once. */
static bool is_worth_reopening(struct post *post, const struct error *error) {
    if (strncmp(error->sqlstate, "42", 2) != 0 || strcmp(error->message, post->reopened_for.message) == 0)
        return false;
    post->reopened_for = *error;
    return true;
}

static bool steer_shift(struct session *session, struct error *error) {
    uint64_t shards = workable_shards(session);

    if (shift_shards(session->shift) & ~shards)
        shift_end(session->shift, LESSER(clock_ms() + SHIFT_END_MS, session->stop_ms - LEAVING_MS));
    else
        shift_add_shards(session->shift, shards);

    if (!shift_work(session->shift, cluster_connected(session->post->cluster), error)) {
        /* If the table has changed, opening it anew gives the better message, or none. */
        if (pg_is_broken(session->outbox.conn) || !tick(session, &(struct error){0}))
            return false;
        if (!session->outbox.guard->changed && !endure(session, error))
            return false;
        session->outbox.guard->changed |= is_worth_reopening(session->post, error);
        session->shift_due_ms = clock_ms() + SHIFT_RETRY_MS;
    } else if (shift_source(session->shift)->proven && !shift_source(session->shift)->broken) {
        recover(session->post);
    }
    if (!shift_is_over(session->shift))
        return true;
    bool finished = shift_finish(session->shift, error);
    shift_free(TAKE(session->shift));
    session->tick_due_ms = 0;
    return finished || endure(session, error);
}

static bool start_shift(struct session *session, struct error *error) {
    uint64_t shards = workable_shards(session);

    if (!leases_release_surplus(session->leases, error))
        return false;
    if (shards == 0 && !must_close(session))
        recover(session->post);
    if (shards == 0 || clock_ms() < session->shift_due_ms)
        return true;
    session->shift = shift_start(&session->outbox, session->holds, shards, error);
    if (session->shift) {
        log_write(LOG_INFO, ABOUT(.database = session->outbox.database->name), "%s table %s",
                  session->outbox.database->source == SOURCE_WAL ? "streaming" : "polling",
                  session->outbox.table->qualified);
        return true;
    }
    session->shift_due_ms = clock_ms() + SHIFT_RETRY_MS;
    return endure(session, error);
}

static int64_t oldest_streamed_ms(const struct flow *flow) {
    const struct event *oldest = TAILQ_FIRST(&flow->live[ORIGIN_STREAM]);

    return oldest ? GREATER(clock_usec() - oldest->born_usec, 0) / 1000 : 0;
}

/* The count starts at the source's floor where it can, which spares it the dead rows behind an old snapshot.
 */
static bool measure_backlog(struct session *session, struct error *error) {
    struct open_outbox *outbox = &session->outbox;
    struct backlog backlog = {.pending = -1,
                              .oldest_ms = session->shift ? oldest_streamed_ms(outbox->flow) : -1};
    int64_t began_usec = clock_usec();
    int64_t lowest = outbox->table->first_seq;

    if (session->shift && !outbox->guard->has_holds) {
        const struct source *source = shift_source(session->shift);
        int64_t unread = source->methods->floor(source);
        int64_t in_memory = flow_lowest_row_seq(outbox->flow);
        lowest = GREATER(lowest, LESSER(unread, in_memory));
    }
    bool measured = outbox->database->after_publish == AFTER_KEEP ||
                    backlog_read(outbox->conn, outbox->table, lowest, &backlog, error);
    session->gauge_due_ms = LESSER(clock_after_rest_ms(began_usec, GAUGE_MS), clock_ms() + 30 * GAUGE_MS);
    session->post->status.pending = backlog.pending;
    session->post->status.oldest_pending_ms = backlog.oldest_ms;
    return measured;
}

static bool report(struct session *session, struct error *error) {
    struct flow_status *status = &session->post->status;

    /* A gauge that cannot be read is unknown. What stops events shows when they are read. */
    if (!must_close(session) && clock_ms() >= session->gauge_due_ms)
        measure_backlog(session, error);
    if (!pg_is_broken(session->outbox.conn))
        holds_count(session->holds, error);
    status->state = state_of(session);
    status->held_aggregates = holds_counted(session->holds);
    status->shards_owned = __builtin_popcountll(leases_shards(session->leases));
    status->slot_lag_bytes = session->shift ? shift_source(session->shift)->slot_lag_bytes : -1;
    return !pg_is_broken(session->outbox.conn);
}

static void wait_for_work(struct session *session) {
    struct flow *flow = session->outbox.flow;
    struct pollfd bell = {.fd = lanes_bell(flow->lanes), .events = POLLIN};

    if (session->shift) {
        shift_wait(session->shift, session->tick_due_ms * 1000);
        return;
    }
    thread_poll(&bell, 1, session->tick_due_ms * 1000);
    flow_collect(flow, &(struct events){0});
}

bool session_step(struct session *session, struct error *error) {
    wait_for_work(session);
    if (clock_ms() >= session->tick_due_ms && !tick(session, error))
        return false;
    if (!(session->shift ? steer_shift(session, error) : start_shift(session, error)))
        return false;
    session->over = !session->shift && must_close(session);
    if (session->over && session->stop_ms != NEVER)
        leases_leave(session->leases);
    return session->over || report(session, error);
}

void session_stop(struct session *session, int64_t deadline_ms) {
    if (session->stop_ms == NEVER)
        session->tick_due_ms = 0;
    session->stop_ms = deadline_ms;
}

bool session_is_over(const struct session *session) {
    return session->over;
}
