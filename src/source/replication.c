#include "source/replication.h"

#include "base/clock.h"

#include <inttypes.h>

enum {
    FEEDBACK_MS = 1000,
    QUIET_MS = 2000,
    SILENCE_MS = 10 * 1000,
    /* A process that is stuck writing to a frozen client needs a second signal. */
    EVICTIONS = 3,
};

struct replication {
    struct open_outbox *outbox;
    struct pg_conn *conn;
    char *message;
    uint64_t confirmed;
    int64_t feedback_due_ms;
    bool reply_wanted;
    int64_t waiting_ms; /* since when there has been nothing to read, or 0 */
};

static bool evict(struct open_outbox *outbox, int pid, struct error *error) {
    for (int i = 0; pid && i < EVICTIONS; i++)
        if (!pg_execute(outbox->conn, error,
                        "SELECT pg_terminate_backend(pid, 500) FROM pg_stat_get_activity($1)"
                        " WHERE application_name = $2",
                        PG_NUMBER(pid), PQparameterStatus(pg_raw(outbox->conn), "application_name")))
            return false;
    return true;
}

static bool failed(struct error *error) {
    if (error->kind == ERROR_DATABASE_QUERY) {
        error->kind = ERROR_SLOT;
        error_hint(error, "Run: outboxctl check");
    }
    if (strcmp(error->sqlstate, "54000") == 0)
        error_hint(
            error,
            "A row prints as more than 1 GB, and no stream can pass it. See \"A lost slot\" in outboxd(7).");
    return error_prefix(error, "could not stream the WAL");
}

struct replication *replication_start(struct open_outbox *outbox, const struct slot_standing *standing,
                                      struct error *error) {
    struct pg_target target = outbox->target;
    AUTO(free) char *slot = pg_quote_identifier(standing->names.slot);
    AUTO(free) char *encoded = renderer_encode(outbox->renderer, standing->names.publication);
    AUTO(free) char *publication = pg_quote_identifier(encoded);
    AUTO(free) char *publications = pg_quote_literal(publication);
    AUTO(free)
    char *command = must_format("START_REPLICATION SLOT %s LOGICAL %" PRIX64 "/%" PRIX64
                                " (proto_version '1', publication_names %s, messages '%s')",
                                slot, standing->position >> 32, standing->position & UINT32_MAX, publications,
                                outbox->database->message_prefix ? "true" : "false");

    target.purpose = PG_REPLICATION;
    AUTO(pg_close) struct pg_conn *conn = pg_connect(&target, error);
    if (!conn || !evict(outbox, standing->facts.active_pid, error) ||
        !pg_discard(pg_command(conn, error, command))) {
        failed(error);
        return NULL;
    }
    struct replication *replication = must_malloc(sizeof *replication);
    *replication = (struct replication){.outbox = outbox, .conn = TAKE(conn)};
    return replication;
}

void replication_free(struct replication *replication) {
    if (!replication)
        return;
    PQfreemem(replication->message);
    pg_close(replication->conn);
    free(replication);
}

static bool ended(struct replication *replication, struct error *error) {
    PGconn *raw = pg_raw(replication->conn);
    AUTO(PQclear) PGresult *result = PQisBusy(raw) ? NULL : PQgetResult(raw);

    if (PQresultStatus(result) == PGRES_COMMAND_OK)
        error_set(error, ERROR_DATABASE_CONNECTION,
                  "the server has ended the stream, as it does to shut down");
    else
        pg_fail(replication->conn, result, error);
    return failed(error);
}

enum pg_progress replication_receive(struct replication *replication, struct pgoutput *message,
                                     struct error *error) {
    PGconn *raw = pg_raw(replication->conn);

    PQfreemem(TAKE(replication->message));
    int size = PQgetCopyData(raw, &replication->message, true);
    if (size == 0)
        size = PQconsumeInput(raw) ? PQgetCopyData(raw, &replication->message, true) : -2;
    if (size < 0) {
        ended(replication, error);
        return PG_FAILED;
    }
    if (size == 0) {
        if (!replication->waiting_ms)
            replication->waiting_ms = clock_ms();
        return PG_WAITING;
    }
    replication->waiting_ms = 0;
    if (!pgoutput_decode((struct slice){replication->message, (size_t)size}, message)) {
        error_set(error, ERROR_SLOT, "the server has sent a message that is not pgoutput's");
        failed(error);
        return PG_FAILED;
    }
    replication->reply_wanted |= message->kind == PGOUTPUT_KEEPALIVE && message->reply_wanted;
    return PG_DONE;
}

struct pollfd replication_pollfd(const struct replication *replication) {
    return pg_pollfd(replication->conn);
}

/* A server that is working through a huge transaction may not answer for minutes. */
static bool check_silence(struct replication *replication, struct error *error) {
    AUTO(PQclear)
    PGresult *busy =
        pg_query(replication->outbox->conn, error,
                 "SELECT FROM pg_stat_get_activity($1) WHERE wait_event_type IS DISTINCT FROM 'Client'",
                 PG_NUMBER(PQbackendPID(pg_raw(replication->conn))));
    struct pollfd socket = replication_pollfd(replication);

    replication->waiting_ms = 0;
    if (!busy || PQntuples(busy) > 0 || poll(&socket, 1, 100) > 0)
        return busy != NULL;
    error_set(error, ERROR_DATABASE_CONNECTION, "PostgreSQL has not answered for %d s", SILENCE_MS / 1000);
    error_hint(error, "The server is frozen, or the network to it is cut.");
    return failed(error);
}

bool replication_confirm(struct replication *replication, uint64_t confirmed, struct error *error) {
    PGconn *raw = pg_raw(replication->conn);
    int64_t now_ms = clock_ms();
    int64_t waited_ms = replication->waiting_ms ? now_ms - replication->waiting_ms : 0;
    char feedback[PGOUTPUT_FEEDBACK_SIZE];

    if (waited_ms >= SILENCE_MS && !check_silence(replication, error))
        return false;
    if (confirmed == replication->confirmed && now_ms < replication->feedback_due_ms &&
        !replication->reply_wanted)
        return true;
    replication->confirmed = confirmed;
    replication->feedback_due_ms = now_ms + FEEDBACK_MS;
    replication->reply_wanted = false;
    pgoutput_feedback(feedback, confirmed, confirmed, waited_ms >= QUIET_MS);
    return (PQputCopyData(raw, feedback, sizeof feedback) >= 0 && PQflush(raw) >= 0) ||
           ended(replication, error);
}
