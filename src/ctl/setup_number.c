/* Rows from before the order column read as 0. The pending ones get -1, -2, ... from the newest to the
 * oldest, so that a run that was cut short can go on downward from where it stopped. */
#include "ctl/output.h"
#include "ctl/setup.h"
#include "pg/columns.h"

#include <inttypes.h>

#define BATCH_ROWS "5000"

/* The best that is known: the time, then counters of the application's, then PostgreSQL's own traces of
 * which transaction and which of its statements came first. */
static char *newest_first_sql(const struct table *table) {
    const struct column *created_at = table_column(table, ROLE_CREATED_AT);
    struct text sql = {0};

    if (created_at)
        text_format(&sql, "%s DESC NULLS LAST, ", created_at->quoted);
    for (size_t i = 0; i < table->shape.column_count; i++) {
        const struct column *column = &table->shape.columns[i];
        bool counts = column_names_match(column->name, "seq") || column_names_match(column->name, "id");
        if (counts && column->integer && i != table->shape.roles[ROLE_SEQUENCE])
            text_format(&sql, "%s DESC NULLS LAST, ", column->quoted);
    }
    text_add(&sql, "age(xmin), cmin::text::bigint DESC, ctid DESC");
    return text_take(&sql);
}

/* A query for each unnumbered row's place and number, in the order of numbering. */
static char *numbers_sql(const struct table *table) {
    const char *order = table_quoted(table, ROLE_SEQUENCE);
    AUTO(free) char *newest_first = newest_first_sql(table);

    return must_format("SELECT tableoid, ctid, (SELECT least(min(%s), 0) FROM %s)\n"
                       "    - row_number() OVER (ORDER BY %s)\n  FROM %s WHERE %s AND %s = 0",
                       order, table->qualified, newest_first, table->qualified, table->pending_sql, order);
}

/* `numbers` is a FROM item with the columns of numbers_sql(). */
static void add_update_sql(const struct table *table, const char *numbers, struct text *sql) {
    const char *order = table_quoted(table, ROLE_SEQUENCE);

    text_format(
        sql,
        "UPDATE %s SET %s = outboxd_number\nFROM %s\n  outboxd_numbers (outboxd_part, outboxd_place, outboxd_number)\n"
        "WHERE tableoid = outboxd_part AND ctid = outboxd_place AND %s = 0",
        table->qualified, order, numbers, order);
}

static bool number_batch(struct setup *setup, const PGresult *batch, struct error *error) {
    static const char *const types[] = {"oid", "tid", "bigint"};
    AUTO(text_free) struct text numbers = {0};
    AUTO(text_free) struct text sql = {0};

    for (int field = 0; field < (int)COUNT_OF(types); field++) {
        text_add(&numbers, field == 0 ? "unnest('{" : ", '{");
        for (int row = 0; row < PQntuples(batch); row++)
            text_format(&numbers, "%s\"%s\"", row > 0 ? "," : "", pg_text(batch, row, field));
        text_format(&numbers, "}'::%s[]", types[field]);
    }
    text_add(&numbers, ")");
    text_add(&sql, "SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off;"
                   " SET LOCAL enable_mergejoin = off; SET LOCAL jit = off; ");
    add_update_sql(setup->table, text_string(&numbers), &sql);
    return setup_transact(setup, text_string(&sql), error);
}

/* The cursor has a connection of its own, so that the batches commit one by one, also through a pooler. */
static bool number_pass(struct setup *setup, int64_t *done, struct error *error) {
    AUTO(pg_close) struct pg_conn *reader = ctl_connect_with(setup->conninfo, setup->password, error);
    AUTO(free) char *numbers = numbers_sql(setup->table);
    AUTO(free) char *declare = must_format("DECLARE numbers NO SCROLL CURSOR FOR %s", numbers);

    if (!reader || !pg_begin(reader, error) || !pg_execute(reader, error, declare))
        return false;
    for (;;) {
        AUTO(PQclear) PGresult *batch = pg_query(reader, error, "FETCH " BATCH_ROWS " FROM numbers");
        if (!batch || PQntuples(batch) == 0)
            return batch && pg_commit(reader, error);
        if (!number_batch(setup, batch, error))
            return false;
        *done += PQntuples(batch);
        progress_show("numbering the pending rows", *done, 0);
    }
}

/* Only a column such as init adds is ours to change: in another, 0 is a number like any other. */
static const char unnumbered_sql[] =
    "SELECT count(*) FROM %s WHERE %s AND %s = 0 AND EXISTS (SELECT FROM pg_sequence, pg_attribute"
    " WHERE seqrelid = $1 AND seqmin > 0 AND attrelid = $2 AND attname = $3 AND attidentity <> 'a')";

static bool count_unnumbered(struct setup *setup, int64_t *count, struct error *error) {
    const struct table *table = setup->table;
    const struct column *order = &table->shape.columns[table->shape.roles[ROLE_SEQUENCE]];
    AUTO(free) char *sql = must_format(unnumbered_sql, table->qualified, table->pending_sql, order->quoted);
    AUTO(PQclear)
    PGresult *found =
        pg_query(setup->conn, error, sql, PG_NUMBER(table->sequence_oid), PG_NUMBER(table->oid), order->name);

    *count = found ? pg_integer(found, 0, 0) : 0;
    return found != NULL;
}

static bool script_numbering(struct setup *setup, struct error *error) {
    AUTO(free) char *query = numbers_sql(setup->table);
    AUTO(free) char *numbers = must_format("(%s)", query);
    AUTO(text_free) struct text sql = {0};

    add_update_sql(setup->table, numbers, &sql);
    return setup_apply(setup, error, text_string(&sql), "number the pending rows below zero, oldest first");
}

bool setup_number(struct setup *setup, struct error *error) {
    const struct table *table = setup->table;
    int64_t total = 0;
    int64_t done = 0;

    if (table->shape.roles[ROLE_SEQUENCE] == table->shape.roles[ROLE_ID])
        return true;
    if (setup->script && table->sequence_oid == 0)
        return script_numbering(setup, error);
    if (!count_unnumbered(setup, &total, error))
        return false;
    if (total == 0 || setup->script)
        return total == 0 || script_numbering(setup, error);

    /* A row that someone updates meanwhile moves, and is found by the next pass. */
    for (int64_t left = total, before = INT64_MAX; left > 0;) {
        if (left >= before) {
            error_set(error, ERROR_TABLE, "%" PRId64 " pending rows of table %s keep 0 in column %s", left,
                      table->qualified, table_quoted(table, ROLE_SEQUENCE));
            return error_hint(
                error,
                "A trigger undoes the change, or the application inserts 0. Stop that, and run init again.");
        }
        before = left;
        if (!number_pass(setup, &done, error) || !count_unnumbered(setup, &left, error))
            return error_prefix(error, "could not number the pending rows of table %s", table->qualified);
    }
    setup_announce(setup, "number %s pending %s below zero, oldest first", COUNT_TEXT(total),
                   total == 1 ? "row" : "rows");
    return true;
}
