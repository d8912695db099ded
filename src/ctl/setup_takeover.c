/* Taking over from a connector that is still running. The table is recorded as paused, with its rows skipped.
 * Once the connector has published all that had committed by then, the flow is resumed. From there both send
 * each aggregate's events in order and with no gap, so the slower one only adds duplicates. */
#include "base/clock.h"
#include "ctl/output.h"
#include "ctl/setup.h"
#include "ctl/unconfirmed.h"
#include "pg/slot.h"

enum {
    LOOK_AGAIN_MS = 100,
    SEEK_AGAIN_MS = 1000,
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

static bool inspect(const struct setup *setup, struct slot_facts *facts, struct error *error) {
    if (slot_inspect(setup->conn, setup->predecessor, facts, error)) {
        if (facts->state == SLOT_USABLE)
            return true;
        error_set(error, ERROR_SLOT, "slot \"%s\" %s", setup->predecessor,
                  facts->state == SLOT_MISSING ? "does not exist" : "was invalidated by the server");
    }
    return error->kind == ERROR_SLOT &&
           error_hint(error, "Give --take-over the connector's slot.name, which is debezium unless set.");
}

static bool note_deletions(const struct setup *setup, struct error *error) {
    AUTO(PQclear)
    PGresult *deleted = pg_query(setup->conn, error,
                                 "SELECT FROM pg_stat_all_tables WHERE n_tup_del > 0"
                                 " AND (relid = $1 OR relid IN (SELECT relid FROM pg_partition_tree($1)))",
                                 PG_NUMBER(setup->table->oid));

    if (PQntuples(deleted) > 0)
        output_note("%s: warning: something deletes rows of table %s. If the application does so right "
                    "after inserting them, polling misses their events: set source = \"wal\".",
                    setup->database->name, setup->table->qualified);
    return deleted != NULL;
}

bool setup_check_predecessor(struct setup *setup, struct error *error) {
    const struct database_settings *database = setup->database;
    struct slot_facts facts;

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
    return inspect(setup, &facts, error) && (database->source == SOURCE_WAL || note_deletions(setup, error));
}

/* Kafka's word is a short cut. Without it, the wait is for the slot. */
static bool consult_kafka(struct vigil *vigil, const struct slot_facts *facts, struct error *error) {
    const struct setup *setup = vigil->setup;
    int64_t began_ms = clock_ms();

    if (vigil->read_at != facts->confirmed_lsn) {
        unconfirmed_free(&vigil->unconfirmed);
        vigil->read_at = facts->confirmed_lsn;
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
    if (!facts->active_pid)
        output_note("%s: nothing reads slot \"%s\": start the connector", setup->database->name,
                    setup->predecessor);
    return true;
}

static bool await_predecessor(struct vigil *vigil, struct error *error) {
    for (struct slot_facts facts; inspect(vigil->setup, &facts, error); poll(NULL, 0, LOOK_AGAIN_MS)) {
        if (facts.confirmed_lsn >= vigil->end)
            return true;
        if (clock_ms() >= vigil->seek_due_ms && !consult_kafka(vigil, &facts, error))
            return false;
        if (vigil->usable && vigil->unconfirmed.unseen == 0)
            return true;
    }
    return false;
}

/* The first flushes the WAL, and with it every commit that is visible. */
static const char flush_sql[] =
    "UPDATE outboxd.tables SET predecessor = predecessor WHERE schema_name = $1 AND table_name = $2"
    " RETURNING set_config('synchronous_commit', 'local', true)";
static const char end_sql[] = "SELECT lsn, lsn - '0/0' FROM pg_current_wal_flush_lsn() lsn";
static const char release_sql[] = "UPDATE outboxd.tables SET paused = false, predecessor = NULL"
                                  " WHERE schema_name = $1 AND table_name = $2 AND predecessor IS NOT NULL";

bool setup_take_over(struct setup *setup, struct error *error) {
    const struct table *table = setup->table;

    if (!pg_execute(setup->conn, error, flush_sql, table->schema_name, table->table_name))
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
