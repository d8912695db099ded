/* A round connects, walks the index of pg/retention.h up to the oldest row worth keeping, and disconnects.
 * Each batch is a stretch of that index, deleted in a transaction of its own, so its cost depends neither on
 * the size of the table nor on the dead rows behind it. A rest follows each batch.
 *
 * A failed round is tried again. It is a fault once it has lasted, unless the reader has named it already. */
#include "relay/janitor.h"

#include "base/clock.h"
#include "base/fault.h"
#include "base/thread.h"
#include "pg/columns.h"
#include "pg/retention.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#define FAULT_PREFIX "could not delete old published rows"

enum {
    SILENCE_MS = 60 * 1000,
    SHORTEST_INTERVAL_MS = 1000,
    LONGEST_INTERVAL_MS = 60 * 1000,
    RETRY_MS = 5 * 1000,
    STAGGER_MS = 100,
    ROUNDS_PER_SWEEP = 10,
    FAILURES_PER_FAULT = 2,
    FEWEST_ROWS = 10,
    MOST_ROWS = 2000,
    REST_PER_WORK = 3,
    SLOW_BATCH_USEC = 200 * 1000, /* large payloads take that long; a distant server should not */
};

/* In the index. */
struct place {
    char time[48];
    int64_t seq;
};

static const struct place beginning = {"-infinity", INT64_MIN};

struct janitor {
    const struct database_settings *database; /* frozen */
    struct thread *thread;
    int bell; /* cuts a rest short at the end */
    int64_t first_round_ms;
    _Atomic uint64_t pruned;

    /* The rest is the thread's. */
    struct fault *fault;
    struct place reached; /* by the last whole round */
    int64_t batch_rows;
    int64_t round_trip_usec;
    uint64_t rounds;
    unsigned failures; /* in a row */
};

struct statements {
    char *find_end;
    char *take_turn;
    char *delete_ties;
    char *delete_between;
};

static atomic_int running;

static void statements_free_at(struct statements *sql) {
    free(sql->find_end);
    free(sql->take_turn);
    free(sql->delete_ties);
    free(sql->delete_between);
}

/* The time before which rows go, in the column's type. Where clocks are put back, the earlier reading. */
static char *cutoff_sql(const struct table *table, int64_t retention_ms) {
    AUTO(free) char *age = must_format("interval '%" PRId64 " ms'", retention_ms);
    AUTO(free) char *zone = pg_quote_literal(table->time_zone);

    if (table->shape.columns[table->shape.roles[ROLE_PUBLISHED_AT]].kind == COLUMN_TIMESTAMPTZ)
        return must_format("now() - %s", age);
    return must_format("least((now() - %s) AT TIME ZONE %s, now() AT TIME ZONE %s - %s)", age, zone, zone,
                       age);
}

/* A stretch is deleted in two parts, since an index scan does not stop at a pair of values. */
static struct statements statements_of(const struct table *table, int64_t retention_ms) {
    const char *time = table_quoted(table, ROLE_PUBLISHED_AT);
    const char *seq = table_quoted(table, ROLE_SEQUENCE);
    AUTO(free) char *cutoff = cutoff_sql(table, retention_ms);
    /* Instances would only wait for each other's rows. The first key is "outb" in ASCII. */
    char *turn = must_format("SELECT pg_try_advisory_xact_lock(1869968482, %" PRId64 ")", table->id);
    AUTO(free)
    char *delete =
        must_format("DELETE FROM %s WHERE (%s) AND %s", table->qualified, turn, table->published_sql);

    return (struct statements){
        .find_end = must_format(
            "(SELECT %s, %s::bigint FROM %s WHERE (%s, %s) > ($1, $2::bigint) AND %s < %s"
            " ORDER BY %s, %s.%s OFFSET $3::bigint - 1 LIMIT 1) UNION ALL SELECT %s, NULL LIMIT 1",
            time, seq, table->qualified, time, seq, time, cutoff, time, table->qualified, seq, cutoff),
        .take_turn = turn,
        .delete_ties = must_format("%s AND %s = $1 AND %s > $2::bigint AND %s <= $3::bigint AND $1 < %s",
                                   delete, time, seq, seq, cutoff),
        .delete_between = must_format("%s AND %s > $1 AND %s < $2", delete, time, time),
    };
}

enum outcome {
    BATCH_FAILED,
    BATCH_YIELDED, /* to another instance */
    BATCH_DONE,
    BATCH_LAST,
};

/* Moves `place` past the batch. */
static enum outcome delete_batch(struct janitor *janitor, struct pg_conn *conn, const struct statements *sql,
                                 struct place *place, struct error *error) {
    AUTO(PQclear)
    PGresult *end = pg_run(conn,
                           &(struct pg_statement){sql->find_end,
                                                  PG_TEXT_VALUES(place->time, PG_NUMBER(place->seq),
                                                                 PG_NUMBER(janitor->batch_rows)),
                                                  .often = true},
                           error);
    PGresult *results[PG_MOST_STATEMENTS] = {0};

    if (!end)
        return BATCH_FAILED;
    const char *end_time = pg_text(end, 0, 0);
    bool last = !pg_text(end, 0, 1);
    bool among_ties = !last && strcmp(end_time, place->time) == 0;
    int64_t last_tie = among_ties ? pg_integer(end, 0, 1) : INT64_MAX;
    const struct pg_statement statements[] = {
        {sql->take_turn, .often = true},
        {sql->delete_ties, PG_TEXT_VALUES(place->time, PG_NUMBER(place->seq), PG_NUMBER(last_tie)),
         .often = true},
        {sql->delete_between, PG_TEXT_VALUES(place->time, end_time), .often = true},
    };
    pg_send(conn, statements, COUNT_OF(statements));
    if (!pg_await(conn, results, error))
        return BATCH_FAILED;

    bool had_turn = pg_boolean(results[0], 0, 0);
    janitor->pruned +=
        strtoull(PQcmdTuples(results[1]), NULL, 10) + strtoull(PQcmdTuples(results[2]), NULL, 10);
    for (size_t i = 0; i < COUNT_OF(statements); i++)
        PQclear(results[i]);
    if (!had_turn)
        return BATCH_YIELDED;
    (void)snprintf(place->time, sizeof place->time, "%s", end_time);
    place->seq = among_ties ? last_tie : INT64_MIN;
    return last ? BATCH_LAST : BATCH_DONE;
}

static void rest_until(const struct janitor *janitor, int64_t deadline_usec) {
    struct pollfd bell = {.fd = janitor->bell, .events = POLLIN};

    while (thread_poll(&bell, 1, deadline_usec))
        continue;
}

/* Keeps the server busy for a quarter of the time, so a server that is loaded gets more room. A batch's two
 * round trips are no work; lest they were timed badly, the rest is never shorter than the batch. */
static void pace(struct janitor *janitor, int64_t busy_usec) {
    int64_t rows = busy_usec > SLOW_BATCH_USEC ? janitor->batch_rows / 2 : janitor->batch_rows * 2;
    int64_t work_usec = busy_usec - 2 * janitor->round_trip_usec;

    janitor->batch_rows = LESSER(GREATER(rows, FEWEST_ROWS), MOST_ROWS);
    rest_until(janitor, clock_usec() + GREATER(REST_PER_WORK * work_usec, busy_usec));
}

static bool make_round(struct janitor *janitor, struct error *error) {
    const struct database_settings *database = janitor->database;
    struct pg_target target = {
        .conninfo = database->conninfo,
        .password = &database->password,
        .application_name = "outboxd janitor",
        .purpose = PG_RELAY,
        .silence_ms = SILENCE_MS,
    };
    AUTO(pg_close) struct pg_conn *conn = pg_connect(&target, error);
    AUTO(table_free) struct table *table = conn ? table_open(conn, database, error) : NULL;

    if (!table || !retention_check(conn, database, table, error))
        return false;
    int64_t asked_usec = clock_usec();
    if (!pg_discard(pg_command(conn, error, "SELECT")))
        return false;
    janitor->round_trip_usec = clock_usec() - asked_usec;

    AUTO(statements_free) struct statements sql = statements_of(table, database->retention_ms);
    /* Rows can appear behind the walk, but looking there means passing every dead one. */
    struct place place = janitor->rounds++ % ROUNDS_PER_SWEEP == 0 ? beginning : janitor->reached;
    janitor->batch_rows = FEWEST_ROWS;
    for (;;) {
        int64_t began_usec = clock_usec();
        enum outcome outcome = delete_batch(janitor, conn, &sql, &place, error);
        if (outcome == BATCH_LAST)
            janitor->reached = place;
        if (outcome != BATCH_DONE)
            return outcome != BATCH_FAILED;
        janitor->failures = 0;
        fault_clear(janitor->fault, "deleting old published rows again");
        pace(janitor, clock_usec() - began_usec);
    }
}

struct search {
    const char *database;
    enum error_kind kind;
    bool found;
};

static void look_for_readers_fault(const struct fault_report *report, void *context) {
    struct search *search = context;

    search->found |= report->database && strcmp(report->database, search->database) == 0 &&
                     report->error->kind == search->kind &&
                     strncmp(report->error->message, FAULT_PREFIX, strlen(FAULT_PREFIX)) != 0;
}

static void report_failure(struct janitor *janitor, struct error *error) {
    struct search search = {janitor->database->name, error->kind, false};

    faults_visit(look_for_readers_fault, &search);
    janitor->failures = search.found ? 0 : janitor->failures + 1;
    if (janitor->failures < FAILURES_PER_FAULT)
        return;
    if (strcmp(error->sqlstate, "23503") == 0)
        error_hint(error, "Give that foreign key an ON DELETE action, or remove retention from the config.");
    error_prefix(error, FAULT_PREFIX);
    fault_raise(janitor->fault, error, NULL);
}

static int64_t interval_ms(const struct database_settings *database) {
    return LESSER(GREATER(database->retention_ms / 10, SHORTEST_INTERVAL_MS), LONGEST_INTERVAL_MS);
}

static void run(void *context) {
    struct janitor *janitor = context;

    rest_until(janitor, janitor->first_round_ms * 1000);
    while (!thread_stopping()) {
        int64_t pause_ms = interval_ms(janitor->database);
        struct error error;
        if (make_round(janitor, &error)) {
            janitor->failures = 0;
            fault_clear(janitor->fault, "deleting old published rows again");
        } else if (!thread_stopping()) {
            report_failure(janitor, &error);
            pause_ms = LESSER(pause_ms, RETRY_MS);
        }
        rest_until(janitor, (clock_ms() + pause_ms) * 1000);
    }
}

struct janitor *janitor_start(const struct database_settings *database) {
    if (!database->retention_ms)
        return NULL;
    struct janitor *janitor = must_malloc(sizeof *janitor);

    /* The janitors of a hundred databases on one server must not all connect at once. */
    *janitor = (struct janitor){
        .database = database,
        .bell = bell_new(),
        .first_round_ms = clock_ms() + (int64_t)running++ * STAGGER_MS % interval_ms(database),
        .fault = fault_new(database->name),
        .reached = beginning,
    };
    janitor->thread = thread_start("janitor", run, janitor);
    return janitor;
}

void janitor_free(struct janitor *janitor) {
    if (!janitor)
        return;
    thread_stop(janitor->thread, clock_ms());
    bell_ring(janitor->bell);
    thread_free(janitor->thread);
    running--;
    close(janitor->bell);
    fault_free(janitor->fault);
    free(janitor);
}

uint64_t janitor_pruned(const struct janitor *janitor) {
    return janitor ? janitor->pruned : 0;
}
