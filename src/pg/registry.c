/* A skip is a number, and means nothing once the table is swapped or truncated and its sequence starts
 * again. So the record holds the sequence's file, which changes then. A restore from a dump changes it
 * too, but keeps the newest skipped row, of which the record holds a hash. */
#include "pg/registry.h"

#include "pg/columns.h"

char *registry_row_sql(const struct table *table) {
    AUTO(free) char *schema = pg_quote_literal(table->schema_name);
    AUTO(free) char *name = pg_quote_literal(table->table_name);

    return must_format("schema_name = %s AND table_name = %s", schema, name);
}

char *registry_witness_sql(const struct table *table) {
    return must_format("hashtextextended(ROW(%s, %s, %s)::text COLLATE \"C\", 0)",
                       table_quoted(table, ROLE_ID), table_quoted(table, ROLE_AGGREGATE_ID),
                       table_quoted(table, ROLE_PAYLOAD));
}

static bool review_skip(struct pg_conn *conn, const struct table *table, struct registration *registration,
                        const char *witness, struct error *error) {
    AUTO(free) char *witness_sql = registry_witness_sql(table);
    AUTO(free)
    char *sql = must_format("SELECT EXISTS (SELECT FROM %s WHERE %s AND %s < $1::bigint),"
                            " EXISTS (SELECT FROM %s WHERE %s AND %s = $1::bigint - 1 AND %s = $2)",
                            table->qualified, table->pending_sql, table->order_sql, table->qualified,
                            table->pending_sql, table->order_sql, witness_sql);
    AUTO(PQclear) PGresult *found = pg_query(conn, error, sql, PG_NUMBER(registration->first_seq), witness);

    if (!found)
        return false;
    if (pg_boolean(found, 0, 0)) {
        registration->skip_in_doubt = !pg_boolean(found, 0, 1);
        return true;
    }
    registration->first_seq = INT64_MIN;
    return pg_execute(conn, error, "UPDATE outboxd.tables SET first_seq = DEFAULT WHERE id = $1",
                      PG_NUMBER(registration->id));
}

static bool read_version(struct pg_conn *conn, bool *has_schema, struct error *error) {
    AUTO(PQclear)
    PGresult *found = pg_query(conn, error,
                               "SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
                               " WHERE n.nspname = 'outboxd' AND c.relname = 'version'");

    *has_schema = found && PQntuples(found) > 0;
    if (!*has_schema)
        return found != NULL;
    AUTO(PQclear) PGresult *version = pg_query(conn, error, "SELECT max(version) FROM outboxd.version");
    if (!version || pg_integer(version, 0, 0) <= SCHEMA_VERSION)
        return version != NULL;
    error_set(error, ERROR_TABLE, "the schema outboxd has version %s, and this program knows only up to %d",
              pg_text(version, 0, 0), SCHEMA_VERSION);
    return error_hint(error, "Upgrade outboxd on this host: a newer release has run init on this database.");
}

bool registry_read(struct pg_conn *conn, const struct table *table, struct registration *registration,
                   struct error *error) {
    *registration = (struct registration){.first_seq = INT64_MIN};
    if (!read_version(conn, &registration->has_schema, error))
        return false;
    if (!registration->has_schema)
        return true;

    AUTO(PQclear)
    PGresult *record = pg_query(
        conn, error,
        "SELECT id, first_seq, keeps, skipped_in IS DISTINCT FROM pg_relation_filenode($3::oid), last_skipped"
        " FROM outboxd.tables WHERE schema_name = $1 AND table_name = $2",
        table->schema_name, table->table_name, PG_NUMBER(table->sequence_oid));
    if (!record || PQntuples(record) == 0)
        return record != NULL;
    registration->recorded = true;
    registration->id = pg_integer(record, 0, 0);
    registration->first_seq = pg_integer(record, 0, 1);
    registration->keeps = pg_boolean(record, 0, 2);
    if (registration->first_seq == INT64_MIN || !pg_boolean(record, 0, 3) || !table->order_sql)
        return true;
    return review_skip(conn, table, registration, pg_text(record, 0, 4), error);
}
