#include "ctl/check.h"
#include "ctl/output.h"
#include "pg/columns.h"
#include "pg/pending.h"
#include "pg/retention.h"

#include <inttypes.h>

static void show_columns(struct check *check, const struct table *table) {
    AUTO(text_free) struct text list = {0};

    for (enum role role = 0; role < ROLE_COUNT; role++) {
        const struct column *column = table_column(table, role);
        if (column)
            text_format(&list, "%s%s", list.size ? ", " : "", column->quoted);
        if (column && strcmp(column->name, role_name(role)) != 0)
            text_format(&list, " (as %s)", role_name(role));
    }
    check_pass(check, "columns", "%s", text_string(&list));
}

/* Plans the statement, which tests types, rights and replica identity, and runs nothing. */
static bool plan_settling(struct pg_conn *conn, const struct table *table, bool marks, struct error *error) {
    AUTO(free)
    char *sql = marks ? must_format("EXPLAIN UPDATE %s SET %s", table->qualified, table->mark_sql)
                      : must_format("EXPLAIN DELETE FROM %s", table->qualified);

    if (pg_execute(conn, error, sql))
        return true;
    error_prefix(error, "could not %s rows of table %s", marks ? "mark" : "delete", table->qualified);
    if (strcmp(error->sqlstate, "55000") == 0)
        return error_hint(error,
                          "A publication covers the table. Give it a primary key, or run: "
                          "ALTER TABLE %s REPLICA IDENTITY FULL;",
                          table->qualified);
    return marks && !error->hint[0] && error_hint(error, "Correct mark in the config.");
}

/* Opening the table has refused a mark that fails on every row. One may also fail on just some. */
static bool try_mark(struct pg_conn *conn, const struct table *table, struct error *error) {
    AUTO(free) char *alias = pg_quote_identifier(table->table_name);
    AUTO(free)
    char *rows = must_format("(SELECT * FROM %s WHERE %s ORDER BY %s LIMIT 1000) AS %s", table->qualified,
                             table->pending_sql, table->order_sql, alias);
    AUTO(free) char *after = pending_after_mark_sql(table, rows);
    AUTO(free) char *sql = must_format("SELECT FROM (%s) marked (pending) WHERE pending LIMIT 1", after);
    AUTO(PQclear) PGresult *stuck = pg_query(conn, error, sql);

    if (!stuck || PQntuples(stuck) == 0)
        return stuck || error_prefix(error, "could not try the mark on pending rows");
    error_set(
        error, ERROR_TABLE,
        "some rows of table %s are still pending %s after the mark (%s), so they would be published again",
        table->qualified, table->pending_sql, table->mark_sql);
    return error_hint(error, "Set pending and mark in the config so that marking a row makes pending false.");
}

static void check_settling(struct check *check, struct pg_conn *conn,
                           const struct database_settings *database, const struct table *table) {
    bool marks = database->after_publish == AFTER_MARK;
    struct error error;

    if (database->after_publish == AFTER_KEEP)
        return;
    if (!plan_settling(conn, table, marks, &error) || (marks && !try_mark(conn, table, &error)))
        check_fail(check, "settling", &error);
    else if (marks)
        check_pass(check, "settling", "rows where %s are published, then marked: %s", table->pending_sql,
                   table->mark_sql);
    else
        check_pass(check, "settling", "rows where %s are published, then deleted", table->pending_sql);
}

static void check_retention(struct check *check, struct pg_conn *conn,
                            const struct database_settings *database, const struct table *table) {
    struct error error;

    if (!database->retention_ms)
        return;
    if (retention_check(conn, database, table, &error))
        check_pass(check, "retention", "rows where %s are deleted after %s", table->published_sql,
                   DURATION_TEXT(database->retention_ms));
    else
        check_fail(check, "retention", &error);
}

struct table *check_table(struct check *check, struct pg_conn *conn,
                          const struct database_settings *database) {
    struct error error;
    struct table *table = table_open(conn, database, &error);

    if (!table) {
        check_fail(check, "table", &error);
        return NULL;
    }
    if (table->first_seq == INT64_MIN || !table->order_sql)
        check_pass(check, "table", "%s is ready, and the role has the rights that it needs",
                   table->qualified);
    else
        check_pass(check, "table",
                   "%s is ready, and the role has the rights that it needs; rows with %s below %" PRId64
                   " are skipped",
                   table->qualified, table_quoted(table, ROLE_SEQUENCE), table->first_seq);
    show_columns(check, table);
    check_settling(check, conn, database, table);
    check_retention(check, conn, database, table);
    return table;
}
