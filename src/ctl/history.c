#include "ctl/history.h"

#include "base/clock.h"
#include "pg/columns.h"
#include "pg/rows.h"

#include <fnmatch.h>
#include <stdio.h>

#define LAST_USEC INT64_C(253402300799999999) /* of the year 9999 */

static const char *const range_options[] = {"since", "until"};

bool history_options_valid(const struct ctl *ctl) {
    for (size_t i = 0; i < COUNT_OF(range_options); i++) {
        const char *value = ctl_option(ctl, range_options[i]);
        int64_t ms = 0;
        if (!value || duration_parse(value, &ms) ||
            fnmatch("[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*", value, 0) == 0)
            continue;
        ctl_usage_error(
            "--%s takes an age such as 90m, 12h or 7d, or a time such as \"2027-01-31 08:00+01\", not \"%s\"",
            range_options[i], value);
        return false;
    }
    return true;
}

int64_t history_time(const PGresult *result, int field) {
    int64_t usec = pg_binary_integer(result, 0, field);

    if (PQgetisnull(result, 0, field))
        return SINCE_EVER;
    return GREATER(LESSER(usec, LAST_USEC - POSTGRES_EPOCH_USEC), -POSTGRES_EPOCH_USEC) + POSTGRES_EPOCH_USEC;
}

const char *print_time(char buffer[static 40], int64_t usec) {
    time_t seconds = usec / 1000000;
    struct tm parts;
    size_t size = strftime(buffer, 32, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));

    (void)snprintf(buffer + size, 40 - size, ".%06uZ", (unsigned)(usec % 1000000));
    return buffer;
}

static bool read_time(const struct history *history, const char *value, int64_t *usec, struct error *error) {
    struct pg_statement statement = {"SELECT $1::timestamptz", PG_TEXT_VALUES(value), .binary_result = true};
    AUTO(PQclear) PGresult *parsed = pg_run(history->outbox.conn, &statement, error);

    if (parsed)
        *usec = history_time(parsed, 0);
    return parsed != NULL;
}

static bool read_range_end(const struct history *history, const char *value, int64_t *usec,
                           struct error *error) {
    int64_t age_ms = 0;

    if (!value)
        return true;
    if (!history->time_sql && history->outbox.database->after_publish != AFTER_DELETE) {
        error_set(error, ERROR_TABLE, "table %s does not tell when an event was published or created",
                  history->outbox.table->qualified);
        return error_hint(
            error,
            "Leave out --since and --until, or name the column in the config: columns = { created_at = \"NAME\"; };");
    }
    if (!duration_parse(value, &age_ms))
        return read_time(history, value, usec, error);
    *usec = history->now_usec - LESSER(age_ms, history->now_usec / 1000) * 1000;
    return true;
}

/* The copy's column is renamed, so that it hides none of the table's. */
static char *not_copied_sql(const struct outbox *outbox, const char *into) {
    const struct table *table = outbox->table;
    AUTO(free) char *id = rows_bytes_sql(table, table->shape.roles[ROLE_ID]);
    AUTO(free) char *stored_id = rows_stored_sql(table, table->shape.roles[ROLE_ID]);

    return must_format(
        "NOT EXISTS (SELECT FROM (SELECT %s FROM outboxd.%s WHERE table_id = %s) outboxd_copy (outboxd_id)"
        " WHERE outboxd_id = %s)",
        stored_id, into, outbox->id, id);
}

/* The rows that the stream has yet to bring will be queued too. */
static char *not_held_sql(const struct outbox *outbox) {
    const struct table *table = outbox->table;

    if (!table_column(table, ROLE_SEQUENCE))
        return not_copied_sql(outbox, "queue");
    AUTO(free) char *aggregate = rows_key_sql(table);
    AUTO(free) char *stored_seq = rows_stored_sql(table, table->shape.roles[ROLE_SEQUENCE]);
    return must_format(
        "NOT EXISTS (SELECT FROM (SELECT aggregate, min(encode(%s, 'escape')::bigint) FROM outboxd.queue"
        " WHERE table_id = %s GROUP BY 1) outboxd_copy (outboxd_held, outboxd_from)"
        " WHERE outboxd_held = %s AND outboxd_from <= %s)",
        stored_seq, outbox->id, aggregate, table_quoted(table, ROLE_SEQUENCE));
}

/* A skipped event's row is marked like any other, and "keep" does not mark at all. */
static char *published_sql(const struct history *history) {
    enum after_publish after_publish = history->outbox.database->after_publish;

    if (after_publish == AFTER_DELETE)
        return must_strdup("false");
    AUTO(free)
    char *done = after_publish == AFTER_KEEP ? not_held_sql(&history->outbox)
                                             : must_strdup(history->outbox.table->published_sql);
    return must_format("%s AND %s", done, history->unskipped_sql);
}

static char *time_sql(const struct table *table) {
    const struct column *published_at = table_column(table, ROLE_PUBLISHED_AT);

    if (!published_at || !table->marks_time || !table->published_sql)
        return table->created_sql ? must_strdup(table->created_sql) : NULL;
    return rows_instant_sql(table, published_at);
}

bool history_open(struct history *history, const struct ctl *ctl, const struct database_settings *database,
                  struct error *error) {
    if (!outbox_open(&history->outbox, database, PG_ADMIN, error))
        return false;
    const struct table *table = history->outbox.table;
    history->router = router_new(database, &table->shape, false, error);
    history->unskipped_sql = not_copied_sql(&history->outbox, "skipped");
    history->published_sql = published_sql(history);
    history->time_sql = time_sql(table);
    /* `init` leaves 0 in the rows that were published before it added the column. */
    history->rank_sql =
        must_format("coalesce(nullif(%s, 0), " UNNUMBERED_SQL ")",
                    table_column(table, ROLE_SEQUENCE) ? table_quoted(table, ROLE_SEQUENCE) : "0");
    history->since_usec = SINCE_EVER;
    history->until_usec = NEVER;
    if (!history->router || !read_time(history, "now", &history->now_usec, error) ||
        !read_range_end(history, ctl_option(ctl, "since"), &history->since_usec, error) ||
        !read_range_end(history, ctl_option(ctl, "until"), &history->until_usec, error))
        return false;
    history->kept_since_usec = database->after_publish == AFTER_DELETE ? history->now_usec
                               : database->retention_ms
                                   ? GREATER(history->now_usec - database->retention_ms * 1000, 0)
                                   : SINCE_EVER;
    if (history->since_usec == SINCE_EVER ||
        history->since_usec < LESSER(history->until_usec, history->now_usec))
        return true;
    error_set(error, ERROR_CONFIG, "--since, which is %s, is not before %s", TIME_TEXT(history->since_usec),
              history->until_usec < history->now_usec ? "--until" : "now");
    return error_hint(error, "A time is in UTC unless it has an offset, as in \"2027-01-31 08:00+01\".");
}

void history_close_at(struct history *history) {
    router_free(history->router);
    free(history->unskipped_sql);
    free(history->published_sql);
    free(history->time_sql);
    free(history->rank_sql);
    outbox_close_at(&history->outbox);
}

void history_add_range(struct text *sql, const char *time_sql, int64_t since_usec, int64_t until_usec) {
    if (time_sql && since_usec != SINCE_EVER)
        text_format(sql, " AND %s >= '%s'", time_sql, TIME_TEXT(since_usec));
    if (time_sql && until_usec != NEVER)
        text_format(sql, " AND %s < '%s'", time_sql, TIME_TEXT(until_usec));
}

/* Compiling a query that mostly converts values takes longer than it saves. The planner cannot tell how many
 * rows a join on a hash will have, so it is left only the way that suits any number. */
bool history_stream(const struct history *history, const char *sql, history_visitor *visit, void *context,
                    struct error *error) {
    struct pg_conn *conn = history->outbox.conn;
    PGconn *raw = pg_raw(conn);

    if (!pg_begin(conn, error) ||
        !pg_discard(pg_command(
            conn, error,
            "SET LOCAL jit = off; SET LOCAL enable_nestloop = off; SET LOCAL enable_mergejoin = off")))
        return false;
    if (!PQsendQueryParams(raw, sql, 0, NULL, NULL, NULL, NULL, 1) || !PQsetSingleRowMode(raw))
        return pg_fail(conn, NULL, error);
    for (;;) {
        AUTO(PQclear) PGresult *result = PQgetResult(raw);
        if (!result)
            return pg_commit(conn, error);
        if (PQresultStatus(result) == PGRES_TUPLES_OK)
            continue;
        if (PQresultStatus(result) != PGRES_SINGLE_TUPLE)
            return pg_fail(conn, result, error);
        if (!visit(result, context, error))
            return false;
    }
}

bool history_reads(const struct history *history, size_t column) {
    return router_reads(history->router, column) ||
           column == history->outbox.table->shape.roles[ROLE_AGGREGATE_ID];
}

struct slice record_id(const struct record *record) {
    for (size_t i = 0; i < record->header_count; i++)
        if (slice_equal(record->headers[i].name, slice_of("id")))
            return record->headers[i].value;
    return (struct slice){0};
}
