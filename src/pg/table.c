/* Describing goes name, columns, pending rows. Opening adds the checks that `init` has done its work. */
#include "pg/table.h"

#include "pg/columns.h"
#include "pg/pending.h"
#include "pg/registry.h"
#include "pg/rights.h"

enum field {
    NAME_FITS,
    SCHEMA_NAME,
    TABLE_NAME,
    QUALIFIED,
    OID,
    PARTITIONED,
    UNFIT,
    ENCODING,
    TIME_ZONE,
};

/* The session's own time zone is fixed; reset_val is what it would have been. */
static const char find_sql[] =
    "SELECT fits, schema, name, format('%I.%I', schema, name), c.oid, c.relkind = 'p',"
    "  CASE WHEN c.relkind NOT IN ('r', 'p') THEN 'kind'"
    "   WHEN c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) THEN 'inherited'"
    "   WHEN c.relpersistence <> 'p' THEN 'unlogged' END,"
    "  current_setting('server_encoding'),"
    "  coalesce((SELECT substr(setting, length('TimeZone=') + 1) FROM pg_db_role_setting, unnest(setconfig) setting"
    "    WHERE setrole = 0 AND setting ILIKE 'TimeZone=%'"
    "     AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))"
    "    ORDER BY setdatabase DESC LIMIT 1),"
    "   (SELECT reset_val FROM pg_settings WHERE name = 'TimeZone'))"
    " FROM (SELECT count <= 2 AS fits, coalesce(parts[count - 1], 'public')::name AS schema, parts[count]::name AS name"
    "  FROM parse_ident($1) parts, cardinality(parts) count) wanted"
    " LEFT JOIN pg_namespace n ON n.nspname = schema"
    " LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = name";

static bool check_kind(const struct table *table, const char *unfit, struct error *error) {
    if (!unfit)
        return true;
    if (strcmp(unfit, "unlogged") == 0) {
        error_set(error, ERROR_TABLE, "table %s is unlogged, so a crash would lose its events",
                  table->qualified);
        return error_hint(error, "Run: ALTER TABLE %s SET LOGGED;", table->qualified);
    }
    if (strcmp(unfit, "inherited") == 0) {
        error_set(error, ERROR_TABLE, "other tables inherit from table %s", table->qualified);
        return error_hint(error,
                          "Make them partitions (PARTITION BY), or give each its own entry in databases.");
    }
    error_set(error, ERROR_TABLE, "%s is not a table", table->qualified);
    return error_hint(error, "Set table in the config to the table that the application inserts into.");
}

struct table *table_find(struct pg_conn *conn, const struct database_settings *database,
                         struct error *error) {
    AUTO(PQclear) PGresult *found = pg_query(conn, error, find_sql, database->table);

    if (found ? !pg_boolean(found, 0, NAME_FITS) : strcmp(error->sqlstate, "22023") == 0) {
        error_set(error, ERROR_TABLE, "the config's table, %s, is not the name of a table", database->table);
        error_hint(error, "Write it as in SQL: outbox, or billing.outbox, or billing.\\\"OutboxEvent\\\".");
        return NULL;
    }
    if (!found)
        return NULL;

    AUTO(table_free) struct table *table = must_calloc(1, sizeof *table);
    table->oid = (uint32_t)pg_integer(found, 0, OID);
    table->schema_name = must_strdup(pg_text(found, 0, SCHEMA_NAME));
    table->table_name = must_strdup(pg_text(found, 0, TABLE_NAME));
    table->qualified = must_strdup(pg_text(found, 0, QUALIFIED));
    table->partitioned = pg_boolean(found, 0, PARTITIONED);
    table->time_zone = must_strdup(pg_text(found, 0, TIME_ZONE));
    table->shape.encoding = must_strdup(pg_text(found, 0, ENCODING));
    table->first_seq = INT64_MIN;
    return check_kind(table, pg_text(found, 0, UNFIT), error) ? TAKE(table) : NULL;
}

bool table_needs_init(const struct database_settings *database, const char *options, struct error *error) {
    error->kind = ERROR_NEEDS_INIT;
    return error_hint(error,
                      "Run: outboxctl -d %s init%s (if the relay's role may not do that, with sudo and "
                      "--as postgres, or with --admin CONNINFO).",
                      database->name, options);
}

/* Explains an error, if it is that a right is missing. */
static bool failed(const struct database_settings *database, struct error *error) {
    return strcmp(error->sqlstate, "42501") == 0 && table_needs_init(database, "", error);
}

struct table *table_describe(struct pg_conn *conn, const struct database_settings *database,
                             struct error *error) {
    AUTO(table_free) struct table *table = table_find(conn, database, error);

    if (!table)
        return NULL;
    if (table->oid == 0) {
        error_set(error, ERROR_NEEDS_INIT, "table %s does not exist", table->qualified);
        table_needs_init(database, "", error);
        return NULL;
    }
    if (!columns_read(conn, database, table, error) || !pending_describe(conn, database, table, error)) {
        failed(database, error);
        return NULL;
    }
    return TAKE(table);
}

static bool check_record(const struct database_settings *database, const struct table *table,
                         const struct registration *record, struct error *error) {
    bool keeps = database->after_publish == AFTER_KEEP;
    const char *options = "";

    if (!record->recorded) {
        error_set(error, ERROR_NEEDS_INIT, "table %s is not set up for outboxd", table->qualified);
    } else if (record->keeps != keeps) {
        error_set(error, ERROR_NEEDS_INIT, "table %s is %sset up for after_publish = \"keep\"",
                  table->qualified, keeps ? "not " : "");
        options = keeps ? "" : " --existing=publish or --existing=skip";
    } else if (!keeps && !table->order_sql) {
        error_set(error, ERROR_NEEDS_INIT,
                  "table %s has no column that gives the order of its events: an integer, NOT NULL, "
                  "drawn from a sequence with CACHE 1, INCREMENT 1 and NO CYCLE",
                  table->qualified);
    } else if (!keeps && !table->order_indexed) {
        error_set(error, ERROR_NEEDS_INIT, "table %s has no index on %s for its pending rows %s",
                  table->qualified, table->order_sql, table->pending_sql);
    } else if (record->skip_in_doubt) {
        error_set(error, ERROR_NEEDS_INIT,
                  "table %s or its sequence was replaced after its old rows were skipped", table->qualified);
        options = " --existing=publish or --existing=skip";
    } else {
        return true;
    }
    return table_needs_init(database, options, error);
}

/* A relay that could read but not settle would publish the same events again and again. */
static bool check_rights(struct pg_conn *conn, const struct database_settings *database,
                         const struct table *table, struct error *error) {
    AUTO(PQclear) PGresult *missing = rights_missing(conn, NULL, database, table, error);
    AUTO(text_free) struct text grants = {0};

    if (!missing)
        return false;
    for (int row = 0; row < PQntuples(missing); row++)
        text_format(&grants, "%s%s", row > 0 ? "; " : "", pg_text(missing, row, 0));
    if (grants.size == 0)
        return rights_see_all_rows(conn, NULL, table, error);
    error_set(error, ERROR_NEEDS_INIT, "permission denied: the relay's role needs %s", text_string(&grants));
    return table_needs_init(database, "", error);
}

struct table *table_open(struct pg_conn *conn, const struct database_settings *database,
                         struct error *error) {
    AUTO(table_free) struct table *table = table_describe(conn, database, error);
    struct registration record;

    if (!table)
        return NULL;
    if (!registry_read(conn, table, &record, error)) {
        failed(database, error);
        return NULL;
    }
    if (!check_record(database, table, &record, error) || !check_rights(conn, database, table, error))
        return NULL;
    table->id = record.id;
    table->first_seq = record.first_seq;
    return TAKE(table);
}

void table_free(struct table *table) {
    if (!table)
        return;
    for (size_t i = 0; i < table->shape.column_count; i++) {
        free(table->shape.columns[i].name);
        free(table->shape.columns[i].quoted);
    }
    free(table->shape.columns);
    free(table->shape.encoding);
    free(table->schema_name);
    free(table->table_name);
    free(table->qualified);
    free(table->time_zone);
    free(table->order_sql);
    free(table->pending_sql);
    free(table->mark_sql);
    free(table->marked_columns);
    free(table->published_sql);
    free(table->created_sql);
    free(table);
}
