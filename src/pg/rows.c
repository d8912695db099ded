#include "pg/rows.h"

/* The stream prints values with their types' output functions, and so does concat(). A cast to text may
 * not: it turns t into true, and trims a char(n). */
static char *printed_sql(const struct column *column) {
    if (column->kind == COLUMN_TEXT || column->kind == COLUMN_JSON)
        return must_format("%s::text", column->quoted);
    return must_format("CASE WHEN %s IS DISTINCT FROM NULL THEN concat(%s) END", column->quoted,
                       column->quoted);
}

char *rows_instant_sql(const struct table *table, const struct column *column) {
    AUTO(free) char *zone = pg_quote_literal(table->time_zone);

    if (column->kind == COLUMN_TIMESTAMP)
        return must_format("(%s AT TIME ZONE %s)", column->quoted, zone);
    return must_strdup(column->quoted);
}

char *rows_bytes_sql(const struct table *table, size_t index) {
    if (index == NO_COLUMN)
        return must_strdup("NULL::bytea");

    const struct column *column = &table->shape.columns[index];
    if (column->kind == COLUMN_BYTEA)
        return must_format("%s::bytea", column->quoted);
    /* Converting to SQL_ASCII converts nothing. */
    AUTO(free) char *printed = printed_sql(column);
    return must_format("convert_to(%s, 'SQL_ASCII')", printed);
}

char *rows_value_sql(const struct table *table, size_t index) {
    const struct column *column = &table->shape.columns[index];

    if (column->kind == COLUMN_BYTEA || strcmp(table->shape.encoding, "UTF8") != 0)
        return rows_bytes_sql(table, index);
    return printed_sql(column);
}

char *rows_key_sql(const struct table *table) {
    AUTO(free) char *type = rows_bytes_sql(table, table->shape.roles[ROLE_AGGREGATE_TYPE]);
    AUTO(free) char *aggregate = rows_bytes_sql(table, table->shape.roles[ROLE_AGGREGATE_ID]);
    AUTO(free) char *id = rows_bytes_sql(table, table->shape.roles[ROLE_ID]);

    return must_format("outboxd.aggregate_key(%s, %s, %s)", type, aggregate, id);
}

char *rows_stored_sql(const struct table *table, size_t index) {
    AUTO(free) char *name = pg_quote_literal(table->shape.columns[index].name);

    return must_format("column_values[array_position(column_names, %s)]", name);
}
