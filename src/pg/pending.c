/* Expressions are compared as the planner prints them after simplifying, since one predicate has many
 * spellings. That depends on the catalog alone, never on statistics. */
#include "pg/pending.h"

#include "pg/columns.h"
#include "pg/fragment.h"
#include "pg/rows.h"

#include <json.h>
#include <regex.h>
#include <strings.h>

DEFINE_AUTO(json_object *, json_object_put)

/* A FROM item with the table's name and columns, which takes neither a right nor a lock on it. */
static char *stand_in(const struct table *table) {
    AUTO(free) char *alias = pg_quote_identifier(table->table_name);

    return must_format("jsonb_populate_recordset(NULL::%s, '[]') AS %s", table->qualified, alias);
}

/* Returns the query's select list as the planner sees it, in a JSON array. */
static json_object *simplify(struct pg_conn *conn, const char *query, struct error *error) {
    AUTO(free) char *sql = must_format("EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) %s", query);
    AUTO(PQclear) PGresult *result = pg_query(conn, error, sql);
    json_object *outputs = NULL;

    if (!result)
        return NULL;
    AUTO(json_object_put) json_object *plan = json_tokener_parse(pg_text(result, 0, 0));
    if (json_pointer_get(plan, "/0/Plan/Output", &outputs) != 0) {
        error_set(error, ERROR_DATABASE_QUERY, "could not read the server's EXPLAIN output");
        return NULL;
    }
    return json_object_get(outputs);
}

static const char *output_at(const json_object *outputs, size_t index) {
    const char *output = json_object_get_string(json_object_array_get_idx(outputs, index));

    return output ? output : "";
}

/* Blames a setting for the error, if the server found fault with its SQL. */
static bool blame(const char *setting, const struct table *table, struct error *error) {
    bool bad_sql = strncmp(error->sqlstate, "42", 2) == 0 || strncmp(error->sqlstate, "22", 2) == 0;

    if (error->kind != ERROR_TABLE && (!bad_sql || strcmp(error->sqlstate, "42501") == 0))
        return false;
    error->kind = ERROR_TABLE;
    error_prefix(error, "the config's %s does not fit table %s", setting, table->qualified);
    return error_hint(error, "Write them as in: pending = \"status = 'NEW'\"; mark = \"status = 'SENT'\"; "
                             "A column's name needs double quotes if it has capitals.");
}

static char *time_now(const struct column *column, const char *zone) {
    AUTO(free) char *literal = pg_quote_literal(zone);

    return column->kind == COLUMN_TIMESTAMP ? must_format("now() AT TIME ZONE %s", literal)
                                            : must_strdup("now()");
}

static bool means_now(struct slice value) {
    static const char *const spellings[] = {"now()",
                                            "current_timestamp",
                                            "localtimestamp",
                                            "clock_timestamp()",
                                            "statement_timestamp()",
                                            "transaction_timestamp()"};

    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        if (strlen(spellings[i]) == value.size && strncasecmp(spellings[i], value.data, value.size) == 0)
            return true;
    return false;
}

static const struct column *marked_column(const struct table *table, const char *name, struct error *error) {
    size_t index = name ? column_named(&table->shape, name) : NO_COLUMN;

    if (!name)
        error_set(error, ERROR_TABLE, "it is not a list of \"column = value\"");
    else if (index == NO_COLUMN)
        error_set(error, ERROR_TABLE, "there is no column \"%s\"", name);
    else if (index == table->shape.roles[ROLE_SEQUENCE] || index == table->shape.roles[ROLE_ID])
        error_set(error, ERROR_TABLE, "it changes column \"%s\", by which the event is known", name);
    else
        return &table->shape.columns[index];
    return NULL;
}

static bool describe_mark(const struct database_settings *database, struct table *table,
                          struct error *error) {
    const struct column *published_at = table_column(table, ROLE_PUBLISHED_AT);
    AUTO(text_free) struct text assignments = {0};
    AUTO(text_free) struct text columns = {0};
    struct slice item;

    if (!database->mark && !published_at)
        return true;
    AUTO(free)
    char *mark = database->mark ? fragment_clean(database->mark, error)
                                : must_format("%s = now()", published_at->quoted);
    if (!mark)
        return blame("mark", table, error);
    for (struct slice list = slice_of(mark); fragment_next_item(&list, &item);) {
        struct slice value = {0};
        AUTO(free) char *name = fragment_assignment(item, &value);
        const struct column *column = marked_column(table, name, error);
        if (!column)
            return blame("mark", table, error);
        AUTO(free)
        char *sql =
            means_now(value) ? time_now(column, table->time_zone) : must(strndup(value.data, value.size));
        text_format(&assignments, "%s%s = %s", columns.size ? ", " : "", column->quoted, sql);
        text_format(&columns, "%s%s", columns.size ? ", " : "", column->quoted);
        table->marks_time |= column == published_at;
    }
    table->mark_sql = text_take(&assignments);
    table->marked_columns = text_take(&columns);
    if (table->marks_time || !published_at || !database->retention_ms ||
        database->after_publish != AFTER_MARK)
        return true;
    error_set(error, ERROR_TABLE,
              "retention goes by column \"%s\" of table %s, which the config's mark does not set",
              published_at->name, table->qualified);
    return error_hint(error, "Add to mark: %s = now()", published_at->quoted);
}

char *pending_after_mark_sql(const struct table *table, const char *rows) {
    AUTO(free) char *alias = pg_quote_identifier(table->table_name);
    struct text sql = {0};

    text_format(&sql, "SELECT %s FROM (SELECT ", table->pending_sql);
    for (size_t i = 0; i < table->shape.column_count; i++) {
        const struct column *column = &table->shape.columns[i];
        struct slice item;
        text_add(&sql, i > 0 ? ", " : "");
        for (struct slice list = slice_of(table->mark_sql); fragment_next_item(&list, &item);) {
            struct slice value = {0};
            AUTO(free) char *name = fragment_assignment(item, &value);
            /* The CASE gives a literal the column's type, without naming a type that we may not see. */
            if (name && strcmp(name, column->name) == 0 &&
                strncasecmp(value.data, "default", value.size) != 0)
                text_format(&sql, "CASE WHEN false THEN %s ELSE (%.*s) END AS ", column->quoted,
                            (int)value.size, value.data);
        }
        text_add(&sql, column->quoted);
    }
    text_format(&sql, " FROM %s) AS %s", rows, alias);
    return text_take(&sql);
}

/* `before` is the simplified predicate. */
static bool check_mark(struct pg_conn *conn, const struct table *table, const char *before,
                       struct error *error) {
    AUTO(free) char *rows = stand_in(table);
    AUTO(free) char *query = pending_after_mark_sql(table, rows);
    AUTO(json_object_put) json_object *after = simplify(conn, query, error);

    if (!after)
        return blame("mark", table, error);
    if (strcmp(output_at(after, 0), "true") != 0 && strcmp(output_at(after, 0), before) != 0)
        return true;
    error_set(error, ERROR_TABLE,
              "a row of table %s is still pending %s after the mark (%s), so it would be published for ever",
              table->qualified, table->pending_sql, table->mark_sql);
    return error_hint(error, "Set pending and mark in the config so that marking a row makes pending false.");
}

/* Whether the planner printed a constant. */
static bool is_constant(const char *output) {
    regex_t pattern;

    if (regcomp(&pattern, "^('([^']|'')*'|[0-9.]+|true|false|NULL)(::.*)?$", REG_EXTENDED | REG_NOSUB) != 0)
        must(NULL);
    bool matches = regexec(&pattern, output, 0, NULL, 0) == 0;
    regfree(&pattern);
    return matches;
}

/* A row that is not pending may have failed or been cancelled. A published one has the mark's constants. */
static bool describe_published(struct pg_conn *conn, struct table *table, struct error *error) {
    AUTO(free) char *rows = stand_in(table);
    AUTO(text_free) struct text sql = {0};
    struct slice item;

    text_format(&sql, "(%s IS NOT TRUE", table->pending_sql);
    for (struct slice list = slice_of(table->mark_sql); fragment_next_item(&list, &item);) {
        struct slice value = {0};
        AUTO(free) char *name = fragment_assignment(item, &value);
        size_t index = column_named(&table->shape, name);
        const struct column *column = &table->shape.columns[index];
        if (index == table->shape.roles[ROLE_PUBLISHED_AT]) {
            text_format(&sql, " AND %s IS NOT NULL", column->quoted);
            continue;
        }
        if (column->kind == COLUMN_JSON || strncasecmp(value.data, "default", value.size) == 0)
            continue;
        AUTO(free) char *query = must_format("SELECT %.*s FROM %s", (int)value.size, value.data, rows);
        AUTO(json_object_put) json_object *outputs = simplify(conn, query, error);
        if (!outputs)
            return blame("mark", table, error);
        if (is_constant(output_at(outputs, 0)))
            text_format(&sql, " AND %s IS NOT DISTINCT FROM (%.*s)", column->quoted, (int)value.size,
                        value.data);
    }
    text_add(&sql, ")");
    table->published_sql = text_take(&sql);
    return true;
}

/* The first key and the predicate of each index that might serve. */
static const char indexes_sql[] =
    "SELECT pg_get_indexdef(i.indexrelid, 1, false), coalesce(pg_get_expr(i.indpred, i.indrelid), 'true')"
    " FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am m ON m.oid = c.relam"
    " JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attname = $2"
    " WHERE i.indrelid = $1 AND i.indisvalid AND m.amname = 'btree' AND i.indoption[0] IN (0, 3)"
    " AND (i.indkey[0] = a.attnum OR (i.indkey[0] = 0 AND pg_get_indexdef(i.indexrelid, 1, false) LIKE '% + 0))'))";

/* `outputs` holds pairs of a key and a predicate: the one that we would create, then the indexes'. */
static void choose_order(struct table *table, const json_object *outputs) {
    const char *column = table_quoted(table, ROLE_SEQUENCE);
    bool partial = strcmp(output_at(outputs, 1), "true") != 0;
    bool by_sum = false;
    bool by_column = false;
    bool rival = partial && table->partitioned; /* a partition may have indexes of its own */

    for (size_t i = 2; i < json_object_array_length(outputs); i += 2) {
        bool is_sum = strstr(output_at(outputs, i), " + 0)") != NULL;
        bool same_rows = strcmp(output_at(outputs, i + 1), output_at(outputs, 1)) == 0;
        by_sum |= same_rows && strcmp(output_at(outputs, i), output_at(outputs, 0)) == 0;
        by_column |= same_rows && !is_sum;
        rival |= partial && !same_rows && !is_sum;
    }
    by_column &= !rival;
    table->order_indexed = by_sum || by_column;
    table->order_sql =
        by_sum || (partial && !by_column) ? must_format("(%s + 0)", column) : must_strdup(column);
}

/* Returns the outputs that choose_order() takes. */
static json_object *simplify_indexes(struct pg_conn *conn, const struct table *table, struct error *error) {
    const struct column *order = table_column(table, ROLE_SEQUENCE);
    AUTO(PQclear)
    PGresult *indexes = pg_query(conn, error, indexes_sql, PG_NUMBER(table->oid), order ? order->name : NULL);
    AUTO(free) char *rows = stand_in(table);
    AUTO(text_free) struct text query = {0};

    if (!indexes)
        return NULL;
    text_format(&query, "SELECT %s + 0, %s AND true", order ? order->quoted : "0", table->pending_sql);
    for (int row = 0; row < PQntuples(indexes); row++)
        text_format(&query, ", %s, %s", pg_text(indexes, row, 0), pg_text(indexes, row, 1));
    text_format(&query, " FROM %s", rows);
    return simplify(conn, text_string(&query), error);
}

static bool describe_pending(const struct database_settings *database, struct table *table,
                             struct error *error) {
    const struct column *published_at = table_column(table, ROLE_PUBLISHED_AT);

    if (database->pending) {
        AUTO(free) char *pending = fragment_clean(database->pending, error);
        if (!pending)
            return blame("pending", table, error);
        table->pending_sql = must_format("(%s)", pending);
    } else {
        table->pending_sql =
            published_at ? must_format("(%s IS NULL)", published_at->quoted) : must_strdup("(true)");
    }
    if (published_at)
        return true;
    if (database->after_publish == AFTER_MARK && !(database->pending && database->mark)) {
        error_set(error, ERROR_TABLE, "table %s has no column \"published_at\" in which to mark events",
                  table->qualified);
        return error_hint(
            error, "In the config, name the column, as in columns = { published_at = \"sent_at\"; }; "
                   "or set both pending and mark; or set after_publish = \"delete\". If the application "
                   "deletes the rows itself, set source = \"wal\" and after_publish = \"keep\".");
    }
    if (database->retention_ms) {
        error_set(error, ERROR_TABLE, "table %s has no column \"published_at\" for retention to go by",
                  table->qualified);
        return error_hint(
            error,
            "In the config, remove retention, or name the column: columns = { published_at = \"NAME\"; };");
    }
    return true;
}

bool pending_describe(struct pg_conn *conn, const struct database_settings *database, struct table *table,
                      struct error *error) {
    const struct column *created_at = table_column(table, ROLE_CREATED_AT);

    if (table->shape.roles[ROLE_CREATED_AT] != NO_COLUMN)
        table->created_sql = rows_instant_sql(table, created_at);
    if (!describe_pending(database, table, error) || !describe_mark(database, table, error))
        return false;

    AUTO(json_object_put) json_object *outputs = simplify_indexes(conn, table, error);
    if (!outputs)
        return database->pending && blame("pending", table, error);
    if (table_column(table, ROLE_SEQUENCE))
        choose_order(table, outputs);
    if (database->after_publish != AFTER_MARK)
        return true;
    return (!database->mark || check_mark(conn, table, output_at(outputs, 1), error)) &&
           describe_published(conn, table, error);
}
