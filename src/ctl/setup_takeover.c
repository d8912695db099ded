/* Taking over from a connector that is still running. The table is recorded as paused, with its rows skipped.
 * Once the connector has published all that had committed by then, the flow is resumed. From there both send
 * each aggregate's events in order and with no gap, so the slower one only adds duplicates. */
#include "base/clock.h"
#include "ctl/output.h"
#include "ctl/setup.h"
#include "ctl/unconfirmed.h"

enum {
    LOOK_AGAIN_MS = 100,
    SEEK_AGAIN_MS = 1000,
};

/* The connector's slot. */
struct progress {
    uint64_t confirmed_lsn;
    bool active;
};

struct vigil {
    struct setup *setup;
    const char *end_lsn;
    uint64_t end;
    uint64_t read_at; /* the slot's position when `unconfirmed` was read */
    struct unconfirmed unconfirmed;
    bool usable; /* `unconfirmed` is complete */
    int64_t seek_due_ms;
    bool explained;
};

/* Any plug-in will do: Debezium's default is not pgoutput. */
static bool inspect(const struct setup *setup, struct progress *progress, struct error *error) {
    AUTO(PQclear)
    PGresult *slot =
        pg_query(setup->conn, error,
                 "SELECT confirmed_flush_lsn - '0/0', active, wal_status = 'lost'"
                 " FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()",
                 setup->predecessor);

    if (!slot)
        return false;
    if (PQntuples(slot) == 0) {
        error_set(error, ERROR_SLOT, "this database has no logical slot \"%s\"", setup->predecessor);
        error_hint(error, "Give --take-over the connector's slot.name, which is debezium unless set.");
        return false;
    }
    *progress = (struct progress){(uint64_t)pg_integer(slot, 0, 0), pg_boolean(slot, 0, 1)};
    if (!pg_boolean(slot, 0, 2))
        return true;
    error_set(error, ERROR_SLOT, "slot \"%s\" was invalidated by the server, so the connector cannot finish",
              setup->predecessor);
    return error_hint(error, "Drop it. Then run init with --existing, or outboxctl resume if it has run.");
}

/* Debezium's users often delete a row in the transaction that inserts it. */
static bool refuse_deletions(const struct setup *setup, struct error *error) {
    AUTO(PQclear)
    PGresult *deleted = pg_query(setup->conn, error,
                                 "SELECT FROM pg_stat_all_tables WHERE n_tup_del > 0"
                                 " AND (relid = $1 OR relid IN (SELECT relid FROM pg_partition_tree($1)))",
                                 PG_NUMBER(setup->table->oid));

    if (!deleted || PQntuples(deleted) == 0)
        return deleted != NULL;
    error_set(error, ERROR_TABLE, "something deletes rows of table %s, and polling would miss their events",
              setup->table->qualified);
    return error_hint(error, "Set source = \"wal\" and after_publish = \"keep\" in the config.");
}

bool setup_check_predecessor(struct setup *setup, const struct registration *record, struct error *error) {
    const struct database_settings *database = setup->database;
    struct progress progress;

    if (!setup->predecessor)
        return true;
    if (setup->table->oid == 0) {
        error_set(error, ERROR_TABLE, "table %s does not exist", setup->table->qualified);
        return error_hint(error, "Set table in the config to the one that the connector reads.");
    }
    if (database->slot && strcmp(database->slot, setup->predecessor) == 0) {
        error_set(error, ERROR_CONFIG, "slot \"%s\" cannot be both the connector's and outboxd's",
                  database->slot);
        return error_hint(error, "Take slot and publication out of the config.");
    }
    /* Once the table is recorded, the deletions may be the relay's. */
    return inspect(setup, &progress, error) &&
           (database->source == SOURCE_WAL || record->recorded || refuse_deletions(setup, error));
}

/* Kafka's word is a short cut. Without it, the wait is for the slot. */
static bool consult_kafka(struct vigil *vigil, const struct progress *progress, struct error *error) {
    const struct setup *setup = vigil->setup;
    int64_t began_ms = clock_ms();

    if (vigil->read_at != progress->confirmed_lsn) {
        unconfirmed_free(&vigil->unconfirmed);
        vigil->read_at = progress->confirmed_lsn;
        vigil->usable = unconfirmed_read(&vigil->unconfirmed, setup->conn, setup->database, setup->table,
                                         setup->predecessor, vigil->end_lsn, error);
    }
    bool consulted = vigil->usable && unconfirmed_seek(&vigil->unconfirmed, setup->kafka, error);
    if (vigil->unconfirmed.misplaced)
        return false;
    vigil->seek_due_ms = clock_ms() + GREATER(SEEK_AGAIN_MS, clock_ms() - began_ms);
    if (vigil->explained || (consulted && vigil->unconfirmed.unseen == 0))
        return true;
    vigil->explained = true;
    if (consulted)
        output_note("%s: waiting for the connector to publish %s earlier event%s", setup->database->name,
                    COUNT_TEXT((int64_t)vigil->unconfirmed.unseen),
                    plural((int64_t)vigil->unconfirmed.unseen));
    else
        output_note("%s: waiting for the connector to confirm its position, which takes later events and its "
                    "offset.flush.interval.ms. Its last events could not be looked up in Kafka: %s",
                    setup->database->name, error->message);
    if (!progress->active)
        output_note("%s: nothing reads slot \"%s\": start the connector", setup->database->name,
                    setup->predecessor);
    return true;
}

static bool await_predecessor(struct vigil *vigil, struct error *error) {
    for (struct progress progress; inspect(vigil->setup, &progress, error); poll(NULL, 0, LOOK_AGAIN_MS)) {
        if (progress.confirmed_lsn >= vigil->end)
            return true;
        if (clock_ms() >= vigil->seek_due_ms && !consult_kafka(vigil, &progress, error))
            return false;
        if (vigil->usable && vigil->unconfirmed.unseen == 0)
            return true;
    }
    return false;
}

/* For a table that an earlier init has adopted. A daemon that has the table to itself is left to work. */
static const char pause_sql[] =
    "UPDATE outboxd.tables t SET paused = true, predecessor = $3"
    " WHERE schema_name = $1 AND table_name = $2 AND NOT paused"
    "  AND (EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $3::text::name AND active)"
    "   OR NOT EXISTS (SELECT FROM outboxd.instances WHERE table_id = t.id AND expires_at > now()))";
/* Flushes the WAL, and with it every commit that is visible. */
static const char flush_sql[] =
    "UPDATE outboxd.tables SET predecessor = predecessor WHERE schema_name = $1 AND table_name = $2"
    " RETURNING set_config('synchronous_commit', 'local', true)";
static const char end_sql[] = "SELECT lsn, lsn - '0/0' FROM pg_current_wal_flush_lsn() lsn";
static const char release_sql[] = "UPDATE outboxd.tables SET paused = false, predecessor = NULL"
                                  " WHERE schema_name = $1 AND table_name = $2 AND predecessor IS NOT NULL";

bool setup_take_over(struct setup *setup, struct error *error) {
    const struct table *table = setup->table;

    if (!pg_execute(setup->conn, error, pause_sql, table->schema_name, table->table_name,
                    setup->predecessor) ||
        !pg_execute(setup->conn, error, flush_sql, table->schema_name, table->table_name))
        return false;
    AUTO(PQclear) PGresult *end = pg_query(setup->conn, error, end_sql);
    if (!end)
        return false;
    struct vigil vigil = {setup, pg_text(end, 0, 0), .end = (uint64_t)pg_integer(end, 0, 1)};
    bool done = await_predecessor(&vigil, error);
    unconfirmed_free(&vigil.unconfirmed);
    if (!done || !pg_execute(setup->conn, error, release_sql, table->schema_name, table->table_name))
        return false;
    output_line("%s: the connector is safe to stop: it has published every event that outboxd will not",
                setup->database->name);
    output_line("%s: afterwards, or the server keeps WAL for it, run: SELECT pg_drop_replication_slot('%s');",
                setup->database->name, setup->predecessor);
    return true;
}
