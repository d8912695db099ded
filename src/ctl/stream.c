#include "ctl/stream.h"

#include "ctl/output.h"

enum {
    QUIET_WAIT_MS = 1000,
    REMINDER_MS = 30 * 1000,
};

static const char publication_sql[] =
    "SELECT puballtables OR EXISTS (SELECT FROM pg_get_publication_tables($1) WHERE relid <> $2"
    "  AND relid NOT IN (SELECT relid FROM pg_partition_tree($2::oid)))"
    " FROM pg_publication WHERE pubname = $1::text";

static const char taken_sql[] = "SELECT FROM outboxd.streams JOIN outboxd.tables t ON t.id = table_id"
                                " WHERE slot = $1 AND (schema_name, table_name) <> ($2, $3)";

bool stream_plan_read(struct pg_conn *conn, const struct database_settings *database,
                      const struct table *table, bool has_schema, struct stream_plan *plan,
                      struct error *error) {
    *plan = (struct stream_plan){0};
    if (!slot_names_choose(conn, database, table, &plan->names, error) ||
        !slot_inspect(conn, plan->names.slot, &plan->facts, error))
        return false;
    AUTO(PQclear)
    PGresult *publication =
        pg_query(conn, error, publication_sql, plan->names.publication, PG_NUMBER(table->oid));
    if (!publication)
        return false;
    plan->has_publication = PQntuples(publication) > 0;
    plan->publication_is_shared = plan->has_publication && pg_boolean(publication, 0, 0);
    if (!has_schema)
        return true;

    AUTO(PQclear)
    PGresult *taken =
        pg_query(conn, error, taken_sql, plan->names.slot, table->schema_name, table->table_name);
    if (!taken || !slot_read_standing(conn, database, table, &plan->standing, error))
        return false;
    plan->slot_is_taken = PQntuples(taken) > 0;
    plan->slot_is_ours = plan->standing.recorded && strcmp(plan->standing.names.slot, plan->names.slot) == 0;
    return true;
}

void stream_plan_free(struct stream_plan *plan) {
    slot_names_free(&plan->names);
    slot_standing_free(&plan->standing);
}

static const char server_sql[] =
    "SELECT fault, hint FROM current_setting('wal_level') level, current_setting('max_replication_slots') most,"
    " LATERAL (VALUES"
    "  (1, level <> 'logical', format('wal_level is %s, and source = \"wal\" needs logical', level),"
    "   'Run: ALTER SYSTEM SET wal_level = logical; and restart PostgreSQL. Or set source = \"poll\".'),"
    "  (2, current_setting('max_wal_senders') = '0', 'max_wal_senders is 0, so the server streams nothing',"
    "   'Run: ALTER SYSTEM SET max_wal_senders = 10; and restart PostgreSQL.'),"
    "  (3, $1 AND (SELECT count(*) FROM pg_replication_slots) >= most::integer,"
    "   format('no replication slot is free: max_replication_slots is %s', most),"
    "   'Drop a slot that is not in use, or raise the setting and restart PostgreSQL.')"
    " ) faults (rank, applies, fault, hint) WHERE applies ORDER BY rank LIMIT 1";

bool stream_check_server(struct pg_conn *conn, bool needs_slot, struct error *error) {
    AUTO(PQclear) PGresult *fault = pg_query(conn, error, server_sql, needs_slot ? "t" : "f");

    if (!fault || PQntuples(fault) == 0)
        return fault != NULL;
    error_set(error, ERROR_SLOT, "%s", pg_text(fault, 0, 0));
    return error_hint(error, "%s", pg_text(fault, 0, 1));
}

static bool create_slot(struct pg_conn *conn, struct pg_conn *maker, const char *database, const char *slot,
                        struct error *error) {
    slot_create(maker, slot);
    for (int64_t patience_ms = QUIET_WAIT_MS;; patience_ms = REMINDER_MS) {
        enum pg_progress progress = slot_await(conn, maker, slot, patience_ms, error);
        if (progress != PG_WAITING)
            return progress == PG_DONE;
        output_note("%s: %s", database, error->message);
    }
}

bool stream_anchor(struct pg_conn *conn, struct pg_conn *maker, const struct database_settings *database,
                   const struct table *table, const struct slot_names *names, struct error *error) {
    if (maker && !(slot_drop(conn, names->slot, error) &&
                   create_slot(conn, maker, database->name, names->slot, error)))
        return false;
    return slot_record(conn, table, names, database->after_publish != AFTER_KEEP, error);
}

bool stream_check_limit(struct pg_conn *conn, struct error *error) {
    AUTO(PQclear)
    PGresult *limit = pg_query(conn, error, "SELECT current_setting('max_slot_wal_keep_size') <> '-1'");

    if (!limit || pg_boolean(limit, 0, 0))
        return limit != NULL;
    error_set(error, ERROR_SLOT,
              "max_slot_wal_keep_size is not set, so a stopped or paused relay makes the server keep WAL "
              "until its disk is full");
    return error_hint(error, "Run, with a size that the disk can spare: "
                             "ALTER SYSTEM SET max_slot_wal_keep_size = '20GB'; SELECT pg_reload_conf();");
}
