#include "ctl/history.h"

#include "base/clock.h"
#include "pg/columns.h"
#include "pg/rows.h"

#include <fnmatch.h>
#include <inttypes.h>

#define POSTGRES_EPOCH_USEC INT64_C(946684800000000)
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

/* A skipped event's row is marked like any other, and "keep" does not mark at all. */
static char *published_sql(const struct outbox *outbox) {
    static const char *const elsewhere[] = {"skipped", "queue"};
    const struct table *table = outbox->table;
    AUTO(free) char *id = rows_bytes_sql(table, table->shape.roles[ROLE_ID]);
    AUTO(free) char *stored_id = rows_stored_sql(table, table->shape.roles[ROLE_ID]);
    bool keeps = outbox->database->after_publish == AFTER_KEEP;
    struct text sql = {0};

    text_add(&sql, table->published_sql ? table->published_sql : keeps ? "true" : "false");
    /* The copy's columns are renamed, so that they hide none of the table's. */
    for (size_t i = 0; i < (keeps ? 2 : 1); i++)
        text_format(
            &sql,
            " AND NOT EXISTS (SELECT FROM (SELECT %s FROM outboxd.%s WHERE table_id = %s) outboxd_copy (outboxd_id)"
            " WHERE outboxd_id = %s)",
            stored_id, elsewhere[i], outbox->id, id);
    return text_take(&sql);
}

static char *time_sql(const struct table *table) {
    const struct column *published_at = table_column(table, ROLE_PUBLISHED_AT);
    AUTO(free) char *zone = pg_quote_literal(table->time_zone);

    if (!published_at || !table->marks_time || !table->published_sql)
        return table->created_sql ? must_strdup(table->created_sql) : NULL;
    return published_at->kind == COLUMN_TIMESTAMP
               ? must_format("(%s AT TIME ZONE %s)", published_at->quoted, zone)
               : must_strdup(published_at->quoted);
}

bool history_open(struct history *history, const struct ctl *ctl, const struct database_settings *database,
                  struct error *error) {
    if (!outbox_open(&history->outbox, database, PG_ADMIN, error))
        return false;
    const struct table *table = history->outbox.table;
    history->router = router_new(database, &table->shape, false, error);
    history->row = must_calloc(table->shape.column_count, sizeof *history->row);
    history->published_sql = published_sql(&history->outbox);
    history->time_sql = time_sql(table);
    /* `init` leaves 0 in the rows that were published before it added the column. */
    history->rank_sql = must_format(
        "coalesce(nullif(%s, 0), '%" PRId64 "'::bigint)",
        table_column(table, ROLE_SEQUENCE) ? table_quoted(table, ROLE_SEQUENCE) : "0", UNNUMBERED);
    history->since_usec = SINCE_EVER;
    history->until_usec = NEVER;
    if (!history->router || !read_time(history, "now", &history->now_usec, error) ||
        !read_range_end(history, ctl_option(ctl, "since"), &history->since_usec, error) ||
        !read_range_end(history, ctl_option(ctl, "until"), &history->until_usec, error))
        return false;
    if (history->since_usec == SINCE_EVER ||
        history->since_usec < LESSER(history->until_usec, history->now_usec))
        return true;
    error_set(error, ERROR_CONFIG, "--since, which is %s, is not before %s", TIME_TEXT(history->since_usec),
              history->until_usec < history->now_usec ? "--until" : "now");
    return error_hint(error, "A time is in UTC unless it has an offset, as in \"2027-01-31 08:00+01\".");
}

void history_close_at(struct history *history) {
    router_free(history->router);
    free(history->row);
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

/* Compiling a query that mostly converts values takes longer than it saves. */
bool history_stream(const struct history *history, const char *sql, history_visitor *visit, void *context,
                    struct error *error) {
    struct pg_conn *conn = history->outbox.conn;
    PGconn *raw = pg_raw(conn);

    if (!pg_begin(conn, error) || !pg_discard(pg_command(conn, error, "SET LOCAL jit = off")))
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

const struct slice *history_row(const struct history *history, const PGresult *result, int first) {
    for (size_t i = 0; i < history->outbox.table->shape.column_count; i++)
        history->row[i] = pg_slice(result, 0, first + (int)i);
    return history->row;
}

struct slice record_id(const struct record *record) {
    for (size_t i = 0; i < record->header_count; i++)
        if (slice_equal(record->headers[i].name, slice_of("id")))
            return record->headers[i].value;
    return (struct slice){0};
}
