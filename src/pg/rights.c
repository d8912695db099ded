#include "pg/rights.h"

/* Objects are found through the catalog, since looking up a name takes a right on its schema. The
 * index's predicate is read back as SQL, which names the types of the columns in the config's `pending`. */
static const char missing_sql[] =
    "WITH who AS (SELECT name, (SELECT oid FROM pg_roles WHERE rolname = name)"
    "  FROM coalesce($1::name, current_user) name),"
    " wanted (schema, relation, privileges) AS ("
    "  VALUES ($2::name, $3::name, $4::text), ('outboxd', 'version', 'SELECT'),"
    "   ('outboxd', 'tables', 'SELECT, UPDATE'), ('outboxd', 'leases', 'SELECT, UPDATE'),"
    "   ('outboxd', 'flush', 'UPDATE') UNION ALL"
    "  SELECT 'outboxd', unnest('{instances,holds,queue,skipped,streams}'::name[]),"
    "   'SELECT, INSERT, UPDATE, DELETE'),"
    " found AS (SELECT wanted.*, n.oid AS schema_oid, c.oid, c.relkind FROM wanted"
    "  LEFT JOIN pg_namespace n ON n.nspname = schema"
    "  LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = relation)"
    " SELECT format('GRANT %s TO %I', what, name) FROM who, LATERAL ("
    "  SELECT 1, format('CONNECT ON DATABASE %I', current_database())"
    "   WHERE has_database_privilege(who.oid, current_database(), 'CONNECT') IS NOT TRUE"
    "  UNION SELECT 2, format('USAGE ON SCHEMA %I', schema) FROM found"
    "   WHERE has_schema_privilege(who.oid, schema_oid, 'USAGE') IS NOT TRUE"
    "  UNION SELECT 2, format('USAGE ON SCHEMA %I', nspname) FROM pg_attribute"
    "   JOIN pg_type t ON t.oid = atttypid JOIN pg_namespace n ON n.oid = typnamespace"
    "   WHERE attrelid = $6 AND strpos(lower($7), lower(attname)) > 0 AND nspname <> 'pg_catalog'"
    "    AND has_schema_privilege(who.oid, n.oid, 'USAGE') IS NOT TRUE"
    "  UNION SELECT 3, format('%s ON %I.%I', privileges, schema, relation) FROM found"
    "   WHERE EXISTS (SELECT FROM string_to_table(privileges, ', ') privilege"
    "    WHERE has_table_privilege(who.oid, found.oid, privilege) IS NOT TRUE)"
    "  UNION SELECT 4, format('UPDATE (%s) ON %I.%I', $5::text, $2, $3) WHERE $5 IS NOT NULL AND NOT EXISTS ("
    "   SELECT FROM pg_attribute WHERE attrelid = $6 AND attnum > 0 AND NOT attisdropped"
    "    AND position(', ' || quote_ident(attname) || ', ' IN ', ' || $5 || ', ') > 0"
    "   HAVING bool_and(has_column_privilege(who.oid, attrelid, attnum, 'UPDATE')))"
    "  UNION SELECT 5, 'EXECUTE ON FUNCTION outboxd.aggregate_key' WHERE NOT EXISTS ("
    "   SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace"
    "   WHERE proname = 'aggregate_key' AND nspname = 'outboxd'"
    "    AND has_function_privilege(who.oid, p.oid, 'EXECUTE'))"
    " ) missing (rank, what) ORDER BY rank, what";

PGresult *rights_missing(struct pg_conn *conn, const char *role, const struct database_settings *database,
                         const struct table *table, struct error *error) {
    bool deletes = database->after_publish == AFTER_DELETE || database->retention_ms > 0;

    return pg_query(conn, error, missing_sql, role, table->schema_name, table->table_name,
                    deletes ? "SELECT, DELETE" : "SELECT",
                    database->after_publish == AFTER_MARK ? table->marked_columns : NULL,
                    PG_NUMBER(table->oid), database->pending);
}

static const char hidden_sql[] =
    "SELECT quote_ident(name) FROM coalesce($1::name, current_user) name"
    " LEFT JOIN pg_roles r ON r.rolname = name JOIN pg_class c ON c.oid = $2"
    " WHERE c.relrowsecurity AND (r.rolsuper OR r.rolbypassrls"
    "  OR (pg_has_role(r.oid, c.relowner, 'USAGE') AND NOT c.relforcerowsecurity)) IS NOT TRUE";

bool rights_see_all_rows(struct pg_conn *conn, const char *role, const struct table *table,
                         struct error *error) {
    AUTO(PQclear) PGresult *hidden = pg_query(conn, error, hidden_sql, role, PG_NUMBER(table->oid));

    if (!hidden || PQntuples(hidden) == 0)
        return hidden != NULL;
    error_set(error, ERROR_TABLE, "row-level security on table %s could hide events from role %s",
              table->qualified, pg_text(hidden, 0, 0));
    return error_hint(error, "Run: ALTER ROLE %s BYPASSRLS; or: ALTER TABLE %s DISABLE ROW LEVEL SECURITY;",
                      pg_text(hidden, 0, 0), table->qualified);
}
