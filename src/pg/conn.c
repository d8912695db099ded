/* Statements go out as one libpq pipeline, and their results are gathered as they come.
 *
 * A direct connection gets its settings once and prepares what runs often. A pooler keeps neither
 * between transactions, so there each pipeline is wrapped in BEGIN, the settings, and COMMIT. */
#include "pg/conn.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "pg/dial.h"

#include <inttypes.h>

enum {
    MOST_STEPS = 2 * PG_MOST_STATEMENTS + 3,
    MOST_PREPARED = 32,
    NOT_WANTED = -1
};

static const char begin_sql[] = "BEGIN ISOLATION LEVEL READ COMMITTED";

static const char *const common_settings[][2] = {
    {"search_path", "pg_catalog, public"},
    {"DateStyle", "ISO, MDY"},
    {"IntervalStyle", "postgres"},
    {"TimeZone", "UTC"},
    {"extra_float_digits", "1"},
    {"bytea_output", "hex"},
    {"lc_monetary", "C"},
    {"standard_conforming_strings", "on"},
    {"row_security", "off"}, /* a policy would hide events without a word; this makes it an error */
    {"default_transaction_isolation", "read committed"},
    {"idle_session_timeout", "0"},
    {"idle_in_transaction_session_timeout", "0"},
};

/* A queue's statistics are always wrong, so the planner is left only the plans that suit any size.
 * Losing a commit of ours in a crash can only repeat events, so none waits for the disk unless it asks. */
static const char *const relay_settings[][2] = {
    {"enable_seqscan", "off"},
    {"enable_bitmapscan", "off"},
    {"enable_sort", "off"},
    {"enable_hashjoin", "off"},
    {"enable_mergejoin", "off"},
    {"enable_memoize", "off"},
    {"jit", "off"},
    {"max_parallel_workers_per_gather", "0"},
    {"synchronous_commit", "off"},
    {"plan_cache_mode", "force_generic_plan"},
};

struct prepared {
    char *sql;
    bool ready;
};

/* One command of the pipeline. */
struct step {
    int result; /* where its result goes, or NOT_WANTED */
    struct prepared *prepares;
};

struct pg_conn {
    PGconn *raw;
    int64_t silence_ms;
    int64_t heard_ms;
    char *settings_sql; /* through a pooler; else NULL */
    bool in_transaction;
    bool broken;
    bool unflushed;
    struct prepared prepared[MOST_PREPARED];

    struct step steps[MOST_STEPS];
    size_t step_count;
    size_t steps_done;
    PGresult *results[PG_MOST_STATEMENTS];
    PGresult *failure;
};

static void hint_for_sqlstate(struct error *error) {
    static const char *const hints[][2] = {
        {"55P03", "Another transaction holds the lock; pg_locks and pg_stat_activity name it."},
        {"57014", "The server is overloaded, or the table needs a VACUUM."},
        {"25006", "The relay needs the primary. List every candidate in conninfo: host=db1,db2"},
        {"42501", "To grant the relay its rights, run: sudo outboxctl init --as postgres"},
        {"42P01", "Run: outboxctl check"},
        {"42703", "Run: outboxctl check"},
    };

    for (size_t i = 0; i < COUNT_OF(hints); i++)
        if (strcmp(error->sqlstate, hints[i][0]) == 0)
            error_hint(error, "%s", hints[i][1]);
    if (strcmp(error->sqlstate, "42501") == 0 && strstr(error->message, "pg_lock"))
        error_hint(error, "Grant the relay's role SELECT on pg_locks, and EXECUTE on pg_lock_status().");
    if (strstr(error->message, "row-level security"))
        error_hint(error, "Policies could hide events. Give the relay's role BYPASSRLS, or disable "
                          "row-level security on the table.");
}

bool pg_fail(struct pg_conn *conn, const PGresult *result, struct error *error) {
    const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *severity = PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);
    /* Only the primary message: the detail may quote a row. */
    AUTO(free)
    char *cause = pg_one_line(sqlstate ? PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY)
                                       : PQerrorMessage(conn->raw));

    /* A server that has turned read-only is no longer the primary; connecting again finds that. */
    if (!sqlstate || !severity || strcmp(severity, "ERROR") != 0 || strcmp(sqlstate, "25006") == 0 ||
        strncmp(sqlstate, "08", 2) == 0 || PQstatus(conn->raw) != CONNECTION_OK)
        conn->broken = true;
    if (conn->broken) {
        error_set(error, ERROR_DATABASE_CONNECTION, "lost the connection to PostgreSQL: %s", cause);
        error_hint(error, "Check that the server is running, and that conninfo names it.");
    } else {
        error_set(error, ERROR_DATABASE_QUERY, "%s", cause);
    }
    if (sqlstate && strlen(sqlstate) == sizeof error->sqlstate - 1)
        memcpy(error->sqlstate, sqlstate, sizeof error->sqlstate);
    hint_for_sqlstate(error);
    return false;
}

/* Moves bytes both ways without waiting. A frozen server looks healthy to libpq for ever. */
static bool exchange(struct pg_conn *conn, short ready, struct error *error) {
    int64_t now_ms = clock_ms();
    int unflushed = conn->broken ? -1 : PQflush(conn->raw);

    if (unflushed < 0 || (ready && !PQconsumeInput(conn->raw)))
        return pg_fail(conn, NULL, error);
    conn->unflushed = unflushed;
    if (ready)
        conn->heard_ms = now_ms;
    if (!thread_out_of_time() && (conn->silence_ms == 0 || now_ms - conn->heard_ms < conn->silence_ms))
        return true;
    conn->broken = true;
    error_set(error, ERROR_DATABASE_CONNECTION, "PostgreSQL has not answered for %" PRId64 " s",
              (now_ms - conn->heard_ms) / 1000);
    return error_hint(error, "The server is frozen, or the network to it is cut.");
}

struct pollfd pg_pollfd(const struct pg_conn *conn) {
    return (struct pollfd){.fd = PQsocket(conn->raw), .events = conn->unflushed ? POLLIN | POLLOUT : POLLIN};
}

static short wait_for_server(const struct pg_conn *conn) {
    struct pollfd socket = pg_pollfd(conn);

    thread_poll(&socket, 1, NEVER);
    return socket.revents;
}

static bool result_failed(const PGresult *result) {
    return PQresultStatus(result) == PGRES_FATAL_ERROR || PQresultStatus(result) == PGRES_BAD_RESPONSE;
}

PGresult *pg_command(struct pg_conn *conn, struct error *error, const char *sql) {
    AUTO(PQclear) PGresult *last = NULL;

    conn->heard_ms = clock_ms();
    if (conn->broken || !PQexitPipelineMode(conn->raw) || !PQsendQuery(conn->raw, sql))
        conn->broken = true;
    for (short ready = 0; exchange(conn, ready, error); ready = wait_for_server(conn))
        while (!PQisBusy(conn->raw)) {
            PGresult *result = PQgetResult(conn->raw);
            if (result && last && result_failed(last)) {
                PQclear(result);
            } else if (result) {
                PQclear(last);
                last = result;
            }
            if (result && PQresultStatus(last) != PGRES_COPY_BOTH)
                continue;
            if (last && !result_failed(last))
                return TAKE(last);
            pg_fail(conn, last, error);
            return NULL;
        }
    /* A server's last words say more than the closed socket. */
    if (last && result_failed(last))
        pg_fail(conn, last, error);
    return NULL;
}

static void add_step(struct pg_conn *conn, int sent, struct step step) {
    if (!sent)
        conn->broken = true;
    conn->steps[conn->step_count++] = step;
}

static void send_plain(struct pg_conn *conn, const char *sql) {
    add_step(conn, PQsendQueryParams(conn->raw, sql, 0, NULL, NULL, NULL, NULL, 0),
             (struct step){.result = NOT_WANTED});
}

static struct prepared *find_prepared(struct pg_conn *conn, const char *sql) {
    for (struct prepared *slot = conn->prepared; slot < conn->prepared + MOST_PREPARED; slot++) {
        if (!slot->sql)
            slot->sql = must_strdup(sql);
        if (strcmp(slot->sql, sql) == 0)
            return slot;
    }
    return NULL;
}

static void send_statement(struct pg_conn *conn, const struct pg_statement *statement, int index) {
    struct prepared *prepared =
        statement->often && pg_is_direct(conn) ? find_prepared(conn, statement->sql) : NULL;
    int formats[PG_MOST_PARAMETERS] = {0};
    const int *format_list = statement->sizes ? formats : NULL;
    int sent = 0;

    for (int i = 0; statement->sizes && i < statement->count; i++)
        formats[i] = statement->sizes[i] > 0;
    if (prepared) {
        const char *name = PG_NUMBER(prepared - conn->prepared);
        if (!prepared->ready)
            add_step(conn, PQsendPrepare(conn->raw, name, statement->sql, statement->count, NULL),
                     (struct step){NOT_WANTED, prepared});
        sent = PQsendQueryPrepared(conn->raw, name, statement->count, statement->values, statement->sizes,
                                   format_list, statement->binary_result);
    } else {
        sent = PQsendQueryParams(conn->raw, statement->sql, statement->count, NULL, statement->values,
                                 statement->sizes, format_list, statement->binary_result);
    }
    add_step(conn, sent, (struct step){.result = index});
}

void pg_send(struct pg_conn *conn, const struct pg_statement *statements, size_t count) {
    bool wrapped = conn->settings_sql && !conn->in_transaction;

    conn->step_count = conn->steps_done = 0;
    conn->heard_ms = clock_ms();
    if (conn->broken || !PQenterPipelineMode(conn->raw)) {
        conn->broken = true;
        return;
    }
    if (wrapped) {
        send_plain(conn, begin_sql);
        send_plain(conn, conn->settings_sql);
    }
    for (size_t i = 0; i < count; i++)
        send_statement(conn, &statements[i], (int)i);
    if (wrapped)
        send_plain(conn, "COMMIT");
    if (!PQpipelineSync(conn->raw))
        conn->broken = true;
    conn->unflushed = PQflush(conn->raw) > 0;
}

static void keep_result(struct pg_conn *conn, PGresult *result) {
    const struct step *step = conn->steps_done < conn->step_count ? &conn->steps[conn->steps_done++] : NULL;

    if (!conn->failure && result_failed(result))
        conn->failure = TAKE(result);
    else if (!conn->failure && step && step->prepares)
        step->prepares->ready = true;
    else if (!conn->failure && step && step->result != NOT_WANTED)
        conn->results[step->result] = TAKE(result);
    PQclear(result);
}

/* Returns true at the end of the pipeline. */
static bool take_results(struct pg_conn *conn) {
    while (PQstatus(conn->raw) == CONNECTION_OK && !PQisBusy(conn->raw)) {
        PGresult *result = PQgetResult(conn->raw);
        if (result && PQresultStatus(result) == PGRES_PIPELINE_SYNC) {
            PQclear(result);
            return true;
        }
        if (result)
            keep_result(conn, result);
    }
    return false;
}

/* Hands the results over, or drops them if `results` is NULL. */
static void end_pipeline(struct pg_conn *conn, PGresult **results) {
    for (size_t i = 0; i < PG_MOST_STATEMENTS; i++)
        if (results && conn->results[i])
            results[i] = TAKE(conn->results[i]);
        else
            PQclear(TAKE(conn->results[i]));
    PQclear(TAKE(conn->failure));
}

static enum pg_progress advance(struct pg_conn *conn, short ready, PGresult **results, struct error *error) {
    bool alive = exchange(conn, ready, error);

    if (alive && !take_results(conn))
        return PG_WAITING;
    if (alive && !conn->failure) {
        end_pipeline(conn, results);
        return PG_DONE;
    }
    if (conn->failure)
        pg_fail(conn, conn->failure, error);
    end_pipeline(conn, NULL);
    if (!conn->in_transaction)
        pg_rollback(conn);
    return PG_FAILED;
}

enum pg_progress pg_collect(struct pg_conn *conn, PGresult **results, struct error *error) {
    struct pollfd socket = pg_pollfd(conn);

    poll(&socket, 1, 0);
    return advance(conn, socket.revents, results, error);
}

bool pg_await(struct pg_conn *conn, PGresult **results, struct error *error) {
    enum pg_progress progress = advance(conn, 0, results, error);

    while (progress == PG_WAITING)
        progress = advance(conn, wait_for_server(conn), results, error);
    return progress == PG_DONE;
}

PGresult *pg_run(struct pg_conn *conn, const struct pg_statement *statement, struct error *error) {
    PGresult *result = NULL;

    pg_send(conn, statement, 1);
    return pg_await(conn, &result, error) ? result : NULL;
}

bool pg_begin(struct pg_conn *conn, struct error *error) {
    AUTO(free) char *sql = must_format("%s; %s", begin_sql, conn->settings_sql ? conn->settings_sql : "");

    conn->in_transaction = true;
    return pg_discard(pg_command(conn, error, sql));
}

bool pg_commit(struct pg_conn *conn, struct error *error) {
    bool aborted = PQtransactionStatus(conn->raw) == PQTRANS_INERROR;

    conn->in_transaction = false;
    return pg_discard(pg_command(conn, error, "COMMIT")) &&
           (!aborted ||
            error_set(error, ERROR_DATABASE_QUERY, "the transaction had failed, and was rolled back"));
}

void pg_rollback(struct pg_conn *conn) {
    struct error ignored;

    conn->in_transaction = false;
    if (!conn->broken && PQtransactionStatus(conn->raw) != PQTRANS_IDLE)
        PQclear(pg_command(conn, &ignored, "ROLLBACK"));
}

static char *settings_sql(const struct pg_target *target, bool local) {
    static const char format[] = "pg_catalog.set_config('%s', '%s', %s), ";
    const char *scope = local ? "true" : "false";
    bool relay = target->purpose == PG_RELAY;
    struct text sql = {0};

    text_add(&sql, "SELECT ");
    for (size_t i = 0; i < COUNT_OF(common_settings); i++)
        text_format(&sql, format, common_settings[i][0], common_settings[i][1], scope);
    for (size_t i = 0; relay && i < COUNT_OF(relay_settings); i++)
        text_format(&sql, format, relay_settings[i][0], relay_settings[i][1], scope);
    /* The server gives up before we do, which tells a slow statement from a silent server. */
    text_format(&sql, format, "statement_timeout", PG_NUMBER(relay ? target->silence_ms * 4 / 5 : 0), scope);
    text_format(&sql, format, "lock_timeout", relay ? "1s" : "0", scope);
    text_truncate(&sql, sql.size - 2);
    return text_take(&sql);
}

/* A pooler makes up the process id that it announces. */
static bool set_up(struct pg_conn *conn, const struct pg_target *target, struct error *error) {
    AUTO(PQclear)
    PGresult *facts =
        pg_command(conn, error,
                   "SELECT pg_catalog.pg_backend_pid(), pg_catalog.current_setting('transaction_read_only')");

    if (!facts)
        return false;
    if (strcmp(PQgetvalue(facts, 0, 1), "off") != 0) {
        error_set(error, ERROR_DATABASE_CONNECTION,
                  "could not connect to PostgreSQL: the server is read-only");
        return error_hint(error,
                          "The relay needs the primary. List every candidate in conninfo: host=db1,db2");
    }
    if (target->purpose != PG_REPLICATION && pg_integer(facts, 0, 0) != PQbackendPID(conn->raw)) {
        conn->settings_sql = settings_sql(target, true);
        return true;
    }
    AUTO(free) char *sql = settings_sql(target, false);
    return pg_discard(pg_command(conn, error, sql));
}

static void log_notice(void *context, const PGresult *notice) {
    (void)context;
    log_write(LOG_DEBUG, NULL, "PostgreSQL: %s", PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY));
}

struct pg_conn *pg_connect(const struct pg_target *target, struct error *error) {
    AUTO(pg_close) struct pg_conn *conn = must_calloc(1, sizeof *conn);

    conn->silence_ms = target->silence_ms;
    conn->raw = pg_dial(target, error);
    if (!conn->raw)
        return NULL;
    PQsetNoticeReceiver(conn->raw, log_notice, NULL);
    PQsetnonblocking(conn->raw, 1);
    return set_up(conn, target, error) ? TAKE(conn) : NULL;
}

void pg_close(struct pg_conn *conn) {
    if (!conn)
        return;
    end_pipeline(conn, NULL);
    for (size_t i = 0; i < MOST_PREPARED; i++)
        free(conn->prepared[i].sql);
    PQfinish(conn->raw);
    free(conn->settings_sql);
    free(conn);
}

PGconn *pg_raw(struct pg_conn *conn) {
    return conn->raw;
}

bool pg_is_direct(const struct pg_conn *conn) {
    return !conn->settings_sql;
}

bool pg_is_broken(const struct pg_conn *conn) {
    return conn->broken;
}
