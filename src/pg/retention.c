/* The order column is the second key, since any number of rows may have been marked at one instant, and a
 * batch must be able to start among them. */
#include "pg/retention.h"

#include "pg/columns.h"

/* With `init --print`, the table may be yet to be made. */
static const char *key_of(const struct table *table, enum role role) {
    if (table->oid != 0)
        return table_quoted(table, role);
    return role == ROLE_PUBLISHED_AT ? "published_at" : "seq";
}

char *retention_index_sql(const struct table *table) {
    const char *time = key_of(table, ROLE_PUBLISHED_AT);

    return must_format("(%s, %s) WHERE %s IS NOT NULL", time, key_of(table, ROLE_SEQUENCE), time);
}

static const char index_sql[] =
    "SELECT FROM pg_index i JOIN pg_class c ON c.oid = indexrelid JOIN pg_am m ON m.oid = c.relam"
    " WHERE indrelid = $1 AND indisvalid AND m.amname = 'btree' AND indnkeyatts > 1"
    " AND indoption[0] = 0 AND indoption[1] = 0"
    " AND pg_get_indexdef(indexrelid, 1, false) = $2::text AND pg_get_indexdef(indexrelid, 2, false) = $3::text"
    " AND (indpred IS NULL OR pg_get_expr(indpred, indrelid) = format('(%s IS NOT NULL)', $2))";

bool retention_check(struct pg_conn *conn, const struct database_settings *database,
                     const struct table *table, struct error *error) {
    AUTO(PQclear)
    PGresult *found = pg_query(conn, error, index_sql, PG_NUMBER(table->oid),
                               key_of(table, ROLE_PUBLISHED_AT), key_of(table, ROLE_SEQUENCE));

    if (!found || PQntuples(found) > 0)
        return found != NULL;
    AUTO(free) char *definition = retention_index_sql(table);
    error_set(error, ERROR_NEEDS_INIT, "table %s has no index on %s, which retention needs", table->qualified,
              definition);
    return table_needs_init(database, "", error);
}
