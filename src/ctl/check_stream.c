#include "ctl/check.h"
#include "ctl/output.h"
#include "ctl/stream.h"

enum {
    SILENCE_MS = 10 * 1000
};

/* Managed servers grant this in ways of their own, so only trying tells. */
static bool try_streaming(const struct database_settings *database, struct error *error) {
    struct pg_target target = {
        .conninfo = database->conninfo,
        .password = &database->password,
        .application_name = "outboxctl",
        .purpose = PG_REPLICATION,
        .silence_ms = SILENCE_MS,
    };
    AUTO(pg_close) struct pg_conn *conn = pg_connect(&target, error);

    return (conn && pg_discard(pg_command(conn, error, "IDENTIFY_SYSTEM"))) ||
           error_prefix(error, "could not open a replication connection");
}

static void check_server(struct check *check, struct pg_conn *conn, const struct database_settings *database,
                         bool needs_slot) {
    struct error error;

    if (stream_check_server(conn, needs_slot, &error))
        check_pass(check, "wal", "wal_level is logical");
    else
        check_fail(check, "wal", &error);
    if (!stream_check_limit(conn, &error))
        check_warn(check, "wal", &error);
    if (try_streaming(database, &error))
        check_pass(check, "replication", "the role may stream");
    else
        check_fail(check, "replication", &error);
}

static void check_standing(struct check *check, const struct database_settings *database,
                           const struct stream_plan *plan) {
    struct error error;

    if (!slot_allows_streaming(database, &plan->standing, &plan->names, &error)) {
        check_fail(check, "slot", &error);
    } else if (plan->standing.loss) {
        error_set(&error, ERROR_SLOT, "slot \"%s\" %s", plan->names.slot, plan->standing.loss);
        error_hint(&error, "Nothing is lost: outboxd creates a new one, and catches up from the table.");
        check_warn(check, "slot", &error);
    } else {
        check_pass(check, "slot", "%s is %s, and %s bytes behind", plan->names.slot,
                   plan->facts.active_pid ? "in use" : "idle", COUNT_TEXT(plan->facts.lag_bytes));
    }
}

static void check_leftovers(struct check *check, struct pg_conn *conn,
                            const struct database_settings *database, const struct table *table) {
    AUTO(slot_standing_free) struct slot_standing standing = {0};
    struct error error;

    if (!slot_read_standing(conn, database, table, &standing, &error) ||
        !slot_allows_polling(database, &standing, &error) || !slot_check_unused(database, &standing, &error))
        check_fail(check, "slot", &error);
}

void check_stream(struct check *check, struct pg_conn *conn, const struct database_settings *database,
                  const struct table *table) {
    AUTO(stream_plan_free) struct stream_plan plan = {0};
    struct error error;

    if (database->source != SOURCE_WAL) {
        if (table)
            check_leftovers(check, conn, database, table);
        return;
    }
    bool has_plan = table && stream_plan_read(conn, database, table, true, &plan, &error);
    if (table && !has_plan)
        check_fail(check, "slot", &error);
    check_server(check, conn, database, plan.facts.state == SLOT_MISSING);
    if (!has_plan)
        return;
    if (slot_check_columns(database, table, &error) &&
        slot_check_publication(conn, table, plan.names.publication, &error))
        check_pass(check, "publication", "%s gives every insert into the table", plan.names.publication);
    else
        check_fail(check, "publication", &error);
    check_standing(check, database, &plan);
}
