/* outboxctl pause and resume: set a flag in the database, which every instance looks at. */
#include "base/clock.h"
#include "ctl/outbox.h"
#include "ctl/output.h"

enum {
    LOOK_AGAIN_MS = 50,
    PATIENCE_MS = 30 * 1000,
};

static bool set_paused(const struct outbox *outbox, bool paused, json_object *report, struct error *error) {
    if (!pg_execute(outbox->conn, error, "UPDATE outboxd.tables SET paused = $2 WHERE id = $1", outbox->id,
                    paused ? "true" : "false"))
        return false;
    json_set_boolean(report, "paused", paused);
    return true;
}

/* The live instances' reports as they stand, and the instances that are busy or whose report is one of $2. */
static const char reports_sql[] =
    "SELECT array_agg(id || expires_at), string_agg(format('process %s on %s', pid, host), ', ')"
    "  FILTER (WHERE state <> 'paused' OR id || expires_at = ANY ($2::text[]))"
    " FROM outboxd.instances WHERE table_id = $1 AND expires_at > now()";

/* Only a new report counts: an instance that said "paused" may have seen an earlier resume since. */
static bool await_rest(const struct outbox *outbox, struct error *error) {
    int64_t deadline_ms = clock_ms() + PATIENCE_MS;
    AUTO(PQclear) PGresult *old = pg_query(outbox->conn, error, reports_sql, outbox->id, NULL);

    for (; old; poll(NULL, 0, LOOK_AGAIN_MS)) {
        AUTO(PQclear)
        PGresult *reports = pg_query(outbox->conn, error, reports_sql, outbox->id, pg_text(old, 0, 0));
        if (!reports || !pg_text(reports, 0, 1))
            return reports != NULL;
        if (clock_ms() < deadline_ms)
            continue;
        error_set(error, ERROR_SYSTEM, "the pause is set, but after %d s events may still be in flight in %s",
                  PATIENCE_MS / 1000, pg_text(reports, 0, 1));
        return error_hint(error, "See why with: outboxctl status; and run pause again to go on waiting.");
    }
    return false;
}

static bool warn_of_wal(const struct outbox *outbox, json_object *report, struct error *error) {
    AUTO(PQclear) PGresult *limit = pg_query(outbox->conn, error, "SHOW max_slot_wal_keep_size");

    if (!limit)
        return false;
    AUTO(free)
    char *warning =
        strcmp(pg_text(limit, 0, 0), "-1") == 0
            ? must_strdup(
                  "until you resume, the slot pins WAL without limit, which can fill the server's disk")
            : must_format("until you resume, the slot pins WAL, and is lost past max_slot_wal_keep_size (%s)",
                          pg_text(limit, 0, 0));
    json_set_text(report, "warning", warning);
    output_note("%s: warning: %s", outbox->database->name, warning);
    return true;
}

static bool pause_database(UNUSED struct ctl *ctl, const struct database_settings *database,
                           json_object *report, struct error *error) {
    AUTO(outbox_close) struct outbox outbox = {0};

    if (!outbox_open(&outbox, database, PG_ADMIN, error) || !set_paused(&outbox, true, report, error) ||
        (database->source == SOURCE_WAL && !warn_of_wal(&outbox, report, error)) ||
        !await_rest(&outbox, error))
        return false;
    output_line("%s: paused, and nothing is in flight", database->name);
    return true;
}

/* With the predecessor's slot gone, there is nothing left to wait for. */
static bool check_predecessor(const struct outbox *outbox, struct error *error) {
    AUTO(PQclear)
    PGresult *awaited =
        pg_query(outbox->conn, error,
                 "UPDATE outboxd.tables SET predecessor = (SELECT slot_name FROM pg_replication_slots"
                 " WHERE slot_name = predecessor) WHERE id = $1 RETURNING predecessor",
                 outbox->id);

    if (!awaited || PQntuples(awaited) == 0 || !pg_text(awaited, 0, 0))
        return awaited != NULL;
    error_set(error, ERROR_NEEDS_INIT,
              "the take-over from slot \"%s\" is not finished, so new events could pass older ones",
              pg_text(awaited, 0, 0));
    return error_hint(error,
                      "Run init again with --take-over=%s. Or drop that slot, giving up what it holds.",
                      pg_text(awaited, 0, 0));
}

static bool resume_database(UNUSED struct ctl *ctl, const struct database_settings *database,
                            json_object *report, struct error *error) {
    AUTO(outbox_close) struct outbox outbox = {0};

    if (!outbox_open(&outbox, database, PG_ADMIN, error) || !check_predecessor(&outbox, error) ||
        !set_paused(&outbox, false, report, error))
        return false;
    output_line("%s: resumed", database->name);
    return outbox_note_if_still(&outbox, error);
}

static int run_pause(struct ctl *ctl) {
    return ctl_each_database(ctl, pause_database);
}

static int run_resume(struct ctl *ctl) {
    return ctl_each_database(ctl, resume_database);
}

const struct command pause_command = {
    .name = "pause",
    .summary = "stop the flow on every instance, and wait until nothing is in flight",
    .run = run_pause,
};

const struct command resume_command = {
    .name = "resume",
    .summary = "let the flow go on",
    .run = run_resume,
};
