/* The server's side: names, the slot and the publication. slot_record.c has outboxd's. Columns that only
 * newer servers have are read through to_jsonb(). */
#include "pg/slot.h"

#include "base/clock.h"
#include "base/thread.h"
#include "pg/fragment.h"
#include "record/router.h"

enum {
    FAILOVER_SLOTS_SINCE = 170000,
    LOOK_AGAIN_USEC = 20 * 1000,
    DROP_PATIENCE_MS = 5000,
};

/* Slots belong to the cluster. A publication's name leaves the database out, so one script suits many. */
static const char derive_sql[] =
    "SELECT stem || left(encode(sha256(textsend(format('%I.%s', current_database(), $2::text))), 'hex'), 12),"
    "  stem || left(encode(sha256(textsend($2)), 'hex'), 6), to_regclass('outboxd.streams') IS NOT NULL"
    " FROM format('outboxd_%s_',"
    "  left(regexp_replace(lower($1 COLLATE \"C\"), '[^a-z0-9]', '_', 'g'), 40)) stem";

/* A copy of the database has the record too, but not the slot. */
static const char recorded_sql[] =
    "SELECT (SELECT slot_name FROM pg_replication_slots WHERE slot_name = slot"
    "   AND database = current_database()), (SELECT pubname FROM pg_publication WHERE pubname = publication)"
    " FROM (SELECT) one LEFT JOIN (outboxd.streams JOIN outboxd.tables t ON t.id = table_id)"
    "  ON schema_name = $1 AND table_name = $2";

static char *choose_name(const char *configured, const PGresult *recorded, const PGresult *derived,
                         int column) {
    if (configured)
        return must_strdup(configured);
    return must_strdup(PQgetvalue(recorded && pg_text(recorded, 0, column) ? recorded : derived, 0, column));
}

bool slot_names_choose(struct pg_conn *conn, const struct database_settings *database,
                       const struct table *table, struct slot_names *names, struct error *error) {
    AUTO(PQclear) PGresult *derived = pg_query(conn, error, derive_sql, database->name, table->qualified);
    AUTO(PQclear) PGresult *recorded = NULL;

    *names = (struct slot_names){0};
    if (!derived)
        return false;
    if (pg_boolean(derived, 0, 2)) {
        recorded = pg_query(conn, error, recorded_sql, table->schema_name, table->table_name);
        if (!recorded)
            return false;
    }
    names->slot = choose_name(database->slot, recorded, derived, 0);
    names->publication = choose_name(database->publication, recorded, derived, 1);
    return true;
}

void slot_names_free(struct slot_names *names) {
    free(TAKE(names->slot));
    free(TAKE(names->publication));
}

static const char inspect_sql[] =
    "SELECT CASE WHEN slot_type <> 'logical' THEN 'is a physical slot'"
    "   WHEN database <> current_database() THEN format('belongs to database %I', database)"
    "   WHEN plugin <> 'pgoutput' THEN format('uses the plug-in %s, not pgoutput', plugin)"
    "   WHEN temporary THEN 'is temporary' WHEN two_phase THEN 'streams transactions before they commit' END,"
    "  wal_status = 'lost', active_pid, confirmed_flush_lsn - '0/0',"
    "  greatest(pg_current_wal_lsn() - confirmed_flush_lsn, 0)"
    " FROM pg_replication_slots WHERE slot_name = $1";

bool slot_inspect(struct pg_conn *conn, const char *slot, struct slot_facts *facts, struct error *error) {
    AUTO(PQclear) PGresult *found = pg_query(conn, error, inspect_sql, slot);

    *facts = (struct slot_facts){.state = SLOT_MISSING};
    if (!found || PQntuples(found) == 0)
        return found != NULL;
    if (pg_text(found, 0, 0)) {
        error_set(error, ERROR_SLOT, "slot \"%s\" %s", slot, pg_text(found, 0, 0));
        return error_hint(error, "Set slot in the config to a name that is free, and run: outboxctl init");
    }
    facts->state = pg_boolean(found, 0, 1) ? SLOT_INVALID : SLOT_USABLE;
    facts->active_pid = (int)pg_integer(found, 0, 2);
    facts->confirmed_lsn = (uint64_t)pg_integer(found, 0, 3);
    facts->lag_bytes = pg_integer(found, 0, 4);
    return true;
}

/* Gives what is wrong, and the statement that mends it, or NULL. */
static const char publication_sql[] =
    "SELECT fault, mend FROM (SELECT) one LEFT JOIN pg_publication p ON pubname = $1"
    " LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = $2,"
    " format('ALTER PUBLICATION %I', $1) change, LATERAL (VALUES"
    "  (1, p.oid IS NULL, 'does not exist', NULL),"
    "  (2, NOT pubinsert, 'leaves out inserts', change || ' SET (publish = ''insert'')'),"
    "  (3, $4 AND NOT pubviaroot, 'gives rows under the names of their partitions',"
    "   change || ' SET (publish_via_partition_root = true)'),"
    "  (4, CASE WHEN p.oid IS NOT NULL THEN"
    "   NOT EXISTS (SELECT FROM pg_get_publication_tables(pubname::text) t WHERE t.relid = $2) END,"
    "   'does not include table ' || $3, NULL),"
    "  (5, coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL,"
    "   'gives only some rows or columns of table ' || $3, format('%s SET TABLE %s', change, $3::text))"
    " ) faults (rank, applies, fault, mend) WHERE applies ORDER BY rank LIMIT 1";

bool slot_check_publication(struct pg_conn *conn, const struct table *table, const char *publication,
                            struct error *error) {
    AUTO(PQclear)
    PGresult *fault = pg_query(conn, error, publication_sql, publication, PG_NUMBER(table->oid),
                               table->qualified, table->partitioned ? "t" : "f");

    if (!fault || PQntuples(fault) == 0)
        return fault != NULL;
    error_set(error, ERROR_SLOT, "publication \"%s\" %s", publication, pg_text(fault, 0, 0));
    if (!pg_text(fault, 0, 1))
        return error_hint(error, "Run outboxctl init as the table's owner, or with sudo and --as postgres.");
    return error_hint(error,
                      "If nothing else uses it, run: %s; or set publication in the config to a new name, "
                      "and run: outboxctl init",
                      pg_text(fault, 0, 1));
}

bool slot_check_columns(const struct database_settings *database, const struct table *table,
                        struct error *error) {
    const struct shape *shape = &table->shape;
    AUTO(router_free) struct router *router = router_new(database, shape, false, error);

    for (size_t i = 0; router && i < shape->column_count; i++) {
        bool in_pending = database->pending && fragment_names(table->pending_sql, shape->columns[i].name);
        if (!shape->columns[i].generated || !(in_pending || router_reads(router, i)))
            continue;
        error_set(
            error, ERROR_TABLE, "%s uses column %s of table %s, which is generated and not in the WAL stream",
            in_pending ? "the config's pending" : "a route", shape->columns[i].quoted, table->qualified);
        return error_hint(error, "Have the application write the column, or set source = \"poll\".");
    }
    return router != NULL;
}

/* Returns false once the time is up. */
static bool pause_until(int64_t deadline_ms) {
    for (int64_t wake_usec = clock_usec() + LOOK_AGAIN_USEC; thread_poll(NULL, 0, wake_usec);)
        continue;
    return clock_ms() < deadline_ms && !thread_out_of_time();
}

/* Makes a refusal by the server an ERROR_SLOT. */
static bool refused(const char *verb, const char *slot, struct error *error) {
    static const char *const hints[][2] = {
        {"42501", "The role needs REPLICATION, and to be the one that streams the slot. To grant that, run: "
                  "sudo outboxctl init --as postgres"},
        {"53400", "Drop a slot that is not in use, or raise max_replication_slots and restart PostgreSQL."},
        {"55000", "Set wal_level = logical and max_replication_slots above 0, and restart PostgreSQL."},
        {"55006", "Stop the program that streams it; pg_replication_slots names its process."},
    };

    if (error->kind == ERROR_DATABASE_QUERY)
        error->kind = ERROR_SLOT;
    for (size_t i = 0; i < COUNT_OF(hints); i++)
        if (strcmp(error->sqlstate, hints[i][0]) == 0)
            error_hint(error, "%s", hints[i][1]);
    return error_prefix(error, "could not %s slot \"%s\"", verb, slot);
}

bool slot_drop(struct pg_conn *conn, const char *slot, struct error *error) {
    int64_t deadline_ms = clock_ms() + DROP_PATIENCE_MS;
    struct slot_facts facts;

    do {
        if (!slot_inspect(conn, slot, &facts, error))
            return false;
        if (facts.state == SLOT_MISSING)
            return true;
        if (facts.active_pid &&
            !pg_execute(conn, error, "SELECT pg_terminate_backend($1)", PG_NUMBER(facts.active_pid)))
            break;
        if (pg_execute(conn, error, "SELECT pg_drop_replication_slot($1)", slot) ||
            strcmp(error->sqlstate, "42704") == 0)
            return true;
    } while (strcmp(error->sqlstate, "55006") == 0 && pause_until(deadline_ms));
    return refused("drop", slot, error);
}

static const char oldest_sql[] =
    "SELECT who FROM ("
    "  SELECT backend_xid, format('the open transaction of process %s (role %s, database %s%s)', pid, usename,"
    "   datname, ', application ' || nullif(application_name, '')) FROM pg_stat_activity"
    "  UNION ALL SELECT transaction, format('the prepared transaction %L', gid) FROM pg_prepared_xacts"
    " ) open (xid, who) WHERE xid IS NOT NULL ORDER BY age(xid) DESC LIMIT 1";

static bool name_blocker(struct pg_conn *conn, const char *slot, struct error *error) {
    AUTO(PQclear) PGresult *oldest = pg_query(conn, error, oldest_sql);

    if (!oldest)
        return false;
    error_set(error, ERROR_SLOT, "creating slot \"%s\" waits for %s", slot,
              PQntuples(oldest) > 0 ? pg_text(oldest, 0, 0) : "the server");
    return error_hint(error,
                      "A new slot needs the cluster's open transactions to end. Wait, or end that one.");
}

/* A commit is in the WAL before it is visible, for long if it waits for a standby. One from just before the
 * slot's start would be in neither the stream nor the table, so the database's writers are waited for. */
static const char create_format[] =
    "DO $$ DECLARE awaited xid[]; BEGIN PERFORM pg_create_logical_replication_slot(%s, 'pgoutput'%s);"
    " LOOP PERFORM pg_stat_clear_snapshot();"
    "  awaited := (SELECT array_agg(xid) FROM (SELECT backend_xid, datname FROM pg_stat_activity"
    "   UNION ALL SELECT transaction, database FROM pg_prepared_xacts) writers (xid, name)"
    "   WHERE name = current_database() AND xid IS NOT NULL AND (awaited IS NULL OR xid = ANY (awaited)));"
    "  EXIT WHEN awaited IS NULL; PERFORM pg_sleep(0.02);"
    " END LOOP; END $$";

void slot_create(struct pg_conn *maker, const char *slot) {
    bool fails_over = PQserverVersion(pg_raw(maker)) >= FAILOVER_SLOTS_SINCE;
    AUTO(free) char *name = pg_quote_literal(slot);
    AUTO(free) char *sql = must_format(create_format, name, fails_over ? ", failover => true" : "");

    pg_send(maker, &(struct pg_statement){.sql = sql}, 1);
}

enum pg_progress slot_await(struct pg_conn *conn, struct pg_conn *maker, const char *slot,
                            int64_t patience_ms, struct error *error) {
    int64_t deadline_usec = clock_usec() + patience_ms * 1000;
    AUTO(PQclear) PGresult *result = NULL;
    enum pg_progress progress = pg_collect(maker, &result, error);

    for (; progress == PG_WAITING; progress = pg_collect(maker, &result, error)) {
        struct pollfd socket = pg_pollfd(maker);
        if (!thread_poll(&socket, 1, deadline_usec)) {
            name_blocker(conn, slot, error);
            return error->kind == ERROR_SLOT ? PG_WAITING : PG_FAILED;
        }
    }
    if (progress == PG_FAILED)
        refused("create", slot, error);
    return progress;
}
