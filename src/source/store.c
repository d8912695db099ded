/* The statement has three layers, so that the size of a page is bounded before anything large is touched:
 *
 * - the innermost walks the index, tells whether a row is wanted, and guesses its size without fetching it;
 * - the middle one prints the values of wanted rows whose guess is small enough;
 * - the outermost measures what was printed, and leaves out what is too large after all.
 *
 * The config's `pending` names columns bare, so every name that we add has a prefix. */
#include "source/store.h"

#include "pg/columns.h"
#include "pg/rows.h"

#include <inttypes.h>

enum {
    /* What a compressed value is guessed to grow by. */
    EXPANSION = 16,
    /* To tell its exact size, the server prints a value that is stored in up to this many bytes. */
    MEASURED_BYTES = 64 * 1024 * 1024,
    /* The server cannot print more. */
    UNPRINTABLE_BYTES = 1024 * 1024 * 1024,
};

enum field {
    SEQ,
    SIZE,
    XMIN,
    PLACE, /* the outbox's ctid; in the queue, whether the row has the columns that every event needs */
    BORN,
    FIRST_VALUE,
};

struct store {
    struct open_outbox *outbox;
    enum origin origin;
    size_t *columns; /* of the shape, for each value; in the queue, the message follows them */
    size_t column_count;
    struct slice *row;
    char *page_sql;
    struct text condemned; /* terms to add to the guess */
};

/* What differs between the outbox and the queue. */
struct wording {
    struct text from; /* with a WHERE */
    struct text order;
    struct text key;
    struct text guess;
    struct text carried; /* for the middle layer; each with a comma before it */
    struct text born;
    struct text place;
};

static void wording_free(struct wording *wording) {
    struct text *parts[] = {&wording->from,    &wording->order, &wording->key,  &wording->guess,
                            &wording->carried, &wording->born,  &wording->place};

    for (size_t i = 0; i < COUNT_OF(parts); i++)
        text_free(parts[i]);
}
#define wording_free_at wording_free

static void add_guess(struct text *guess, const char *quoted, bool is_string) {
    if (is_string)
        text_format(guess, " + coalesce(octet_length(%s), 0)", quoted);
    else
        text_format(guess,
                    " + coalesce(pg_column_size(%1$s) * CASE WHEN pg_column_compression(%1$s) IS NULL"
                    " THEN 1::int8 ELSE %2$d END, 0)",
                    quoted, EXPANSION);
}

static void word_outbox(const struct store *store, struct wording *wording) {
    const struct table *table = store->outbox->table;
    AUTO(free) char *key = rows_key_sql(table);

    text_format(&wording->from, "%s WHERE %s", table->qualified, table->pending_sql);
    text_add(&wording->order, table->order_sql);
    text_add(&wording->key, key);
    text_format(&wording->born, "(%s)::timestamptz", table->created_sql ? table->created_sql : "NULL");
    text_add(&wording->place, "ctid");
    for (size_t i = 0; i < store->column_count; i++) {
        const struct column *column = &table->shape.columns[store->columns[i]];
        text_format(&wording->carried, ", %s", column->quoted);
        if (!column->fixed_size)
            add_guess(&wording->guess, column->quoted,
                      column->kind == COLUMN_TEXT || column->kind == COLUMN_BYTEA);
    }
}

static void word_queue(const struct store *store, struct wording *wording) {
    static const enum role needed[] = {ROLE_ID, ROLE_AGGREGATE_ID, ROLE_PAYLOAD};
    const struct table *table = store->outbox->table;

    text_format(&wording->from, "outboxd.queue WHERE table_id = %" PRId64, table->id);
    text_add(&wording->order, "seq");
    text_add(&wording->key, "aggregate");
    text_add(&wording->born, "committed_at");
    text_add(&wording->carried, ", column_names, column_values, message");
    add_guess(&wording->guess, "column_values", false);
    add_guess(&wording->guess, "message", true);
    for (size_t i = 0; i < COUNT_OF(needed); i++) {
        AUTO(free) char *name = pg_quote_literal(table->shape.columns[table->shape.roles[needed[i]]].name);
        text_format(&wording->place, "%s%s = ANY (column_names)", i > 0 ? " AND " : "", name);
    }
}

static void word(const struct store *store, struct wording *wording) {
    if (store->origin == ORIGIN_TABLE)
        word_outbox(store, wording);
    else
        word_queue(store, wording);
}

/* Most of the time there is one instance and no hold, and the key is never computed. The planner would turn
 * NOT EXISTS into a hash of all holds. Rows before the held one are wanted: a crash has left them unsettled.
 */
static void add_wanted(struct text *sql, const struct store *store, const struct wording *wording,
                       const char *shards) {
    text_format(
        sql,
        "CASE WHEN %1$s = 0 THEN true WHEN %1$s <> -1 AND NOT " IN_SHARDS_SQL("%2$s", "%1$s") " THEN false",
        shards, text_string(&wording->key));
    text_format(
        sql,
        " WHEN NOT EXISTS (SELECT FROM outboxd.holds WHERE table_id = %1$" PRId64 ") THEN true"
        " ELSE (SELECT outboxd__queued = %2$s AND %3$s < outboxd__held"
        "  FROM (SELECT aggregate, queued, seq FROM outboxd.holds WHERE table_id = %1$" PRId64 ")"
        "  outboxd__hold (outboxd__key, outboxd__queued, outboxd__held) WHERE outboxd__key = %4$s) IS NOT FALSE END",
        store->outbox->table->id, store->origin == ORIGIN_QUEUE ? "true" : "false",
        text_string(&wording->order), text_string(&wording->key));
}

static bool names_event(const struct shape *shape, size_t column) {
    return column == shape->roles[ROLE_ID] || column == shape->roles[ROLE_AGGREGATE_TYPE] ||
           column == shape->roles[ROLE_AGGREGATE_ID];
}

static char *value_sql(const struct store *store, size_t index) {
    if (index == store->column_count)
        return must_strdup("message");
    if (store->origin == ORIGIN_QUEUE)
        return rows_stored_sql(store->outbox->table, store->columns[index]);
    return rows_value_sql(store->outbox->table, store->columns[index]);
}

/* $1, $2: the ranges; $3: most rows; $4: shards; $5: most bytes; $6: the largest guess that is printed. */
static char *build_page_sql(const struct store *store) {
    const struct shape *shape = &store->outbox->table->shape;
    AUTO(wording_free) struct wording wording = {0};
    AUTO(text_free) struct text printed = {0};
    AUTO(text_free) struct text measured = {0};
    AUTO(text_free) struct text values = {0};
    struct text sql = {0};

    word(store, &wording);
    text_add(&wording.guess, text_string(&store->condemned));
    for (size_t i = 0; i < store->column_count + (store->origin == ORIGIN_QUEUE); i++) {
        AUTO(free) char *value = value_sql(store, i);
        bool is_name = i < store->column_count && names_event(shape, store->columns[i]);
        text_format(&printed, ", CASE WHEN outboxd__wanted AND %s <= $6::int8 THEN %s END AS v%zu",
                    is_name ? "1" : "outboxd__guess", value, i);
        text_format(&measured, " + coalesce(octet_length(v%zu), 0)", i);
        text_format(&values, ", CASE WHEN octet_length(v%1$zu) <= $5::int8 THEN v%1$zu END", i);
    }
    text_format(&sql,
                "SELECT seq, CASE WHEN NOT wanted THEN NULL WHEN guess > $6::int8 THEN -guess"
                "  ELSE greatest(1::int8%s, least(guess, $5::int8)) END, version, place, born%s",
                text_string(&measured), text_string(&values));
    text_format(
        &sql,
        " FROM (SELECT outboxd__seq AS seq, outboxd__wanted AS wanted, outboxd__guess AS guess,"
        "  outboxd__xmin AS version, outboxd__place AS place, outboxd__born AS born%s"
        " FROM unnest($1::int8[], $2::int8[]) outboxd__range (outboxd__low, outboxd__high), LATERAL (SELECT ",
        text_string(&printed));
    add_wanted(&sql, store, &wording, "$4::int8");
    text_format(
        &sql,
        " AS outboxd__wanted, (%1$s)::int8 AS outboxd__seq, 1::int8%2$s AS outboxd__guess,"
        "  xmin AS outboxd__xmin, %3$s AS outboxd__place, %4$s AS outboxd__born%5$s"
        " FROM %6$s AND %1$s BETWEEN outboxd__low AND outboxd__high ORDER BY %1$s LIMIT $3) outboxd__row"
        " LIMIT $3) page",
        text_string(&wording.order), text_string(&wording.guess), text_string(&wording.place),
        text_string(&wording.born), text_string(&wording.carried), text_string(&wording.from));
    return text_take(&sql);
}

char *store_peek_sql(const struct store *store) {
    AUTO(wording_free) struct wording wording = {0};

    word(store, &wording);
    return must_format("SELECT FROM %2$s AND %1$s >= $1::int8 ORDER BY %1$s LIMIT 1",
                       text_string(&wording.order), text_string(&wording.from));
}

char *store_sweep_sql(const struct store *store, size_t most_rows) {
    AUTO(wording_free) struct wording wording = {0};
    struct text sql = {0};

    word(store, &wording);
    text_add(&sql, "SELECT count(*), min(seq), bool_or(wanted) FROM (SELECT ");
    add_wanted(&sql, store, &wording, "$3::int8");
    text_format(&sql,
                " AS outboxd__wanted, %1$s AS outboxd__seq FROM %2$s AND %1$s BETWEEN $1::int8 AND $2::int8"
                " ORDER BY %1$s DESC LIMIT %3$zu) stretch (wanted, seq)",
                text_string(&wording.order), text_string(&wording.from), most_rows);
    return text_take(&sql);
}

struct store *store_new(struct open_outbox *outbox, enum origin origin) {
    const struct shape *shape = &outbox->table->shape;
    struct store *store = must_malloc(sizeof *store);

    *store = (struct store){.outbox = outbox,
                            .origin = origin,
                            .columns = must_calloc(shape->column_count, sizeof *store->columns),
                            .row = must_calloc(shape->column_count, sizeof *store->row)};
    for (size_t i = 0; i < shape->column_count; i++)
        if (renderer_reads(outbox->renderer, i) ||
            (origin == ORIGIN_QUEUE && i == shape->roles[ROLE_SEQUENCE]))
            store->columns[store->column_count++] = i;
    store->page_sql = build_page_sql(store);
    return store;
}

void store_free(struct store *store) {
    if (!store)
        return;
    free(store->columns);
    free(store->row);
    free(store->page_sql);
    text_free(&store->condemned);
    free(store);
}

void store_condemn(struct store *store, const struct page_row *row) {
    AUTO(wording_free) struct wording wording = {0};

    word(store, &wording);
    text_format(&store->condemned, " + (%s = %" PRId64 " AND xmin = '%" PRIu32 "')::int * %" PRId64,
                text_string(&wording.order), row->seq, row->xmin, (int64_t)EXPANSION * UNPRINTABLE_BYTES);
    free(store->page_sql);
    store->page_sql = build_page_sql(store);
}

enum origin store_origin(const struct store *store) {
    return store->origin;
}

struct pg_statement store_statement(const struct store *store, const struct page_request *request,
                                    struct pg_parameters *parameters) {
    struct pg_array *lows = pg_parameters_array(parameters, PG_INT8);
    struct pg_array *highs = pg_parameters_array(parameters, PG_INT8);
    int64_t most_bytes = (int64_t)request->most_bytes;
    /* At the limit for any event, a guess is not good enough. */
    bool decides = request->most_bytes >= store->outbox->most_event_bytes;

    for (size_t i = 0; i < request->ranges->count; i++) {
        pg_array_add_int8(lows, request->ranges->items[i].low);
        pg_array_add_int8(highs, request->ranges->items[i].high);
    }
    pg_parameters_number(parameters, (int64_t)request->most_rows);
    pg_parameters_number(parameters, (int64_t)request->shards);
    pg_parameters_number(parameters, most_bytes);
    pg_parameters_number(parameters, decides ? EXPANSION * GREATER(most_bytes, MEASURED_BYTES) : most_bytes);
    return (struct pg_statement){store->page_sql, PG_PARAMETERS(parameters), .binary_result = true,
                                 .often = true};
}

/* A size below zero is a guess. */
struct page_row store_row(const PGresult *page, int row) {
    int64_t size = pg_binary_integer(page, row, SIZE);

    return (struct page_row){.seq = pg_binary_integer(page, row, SEQ),
                             .xmin = (uint32_t)pg_binary_integer(page, row, XMIN),
                             .wanted = size != 0,
                             .size = (size_t)llabs(size)};
}

static struct event *render(struct store *store, const PGresult *page, int row) {
    struct renderer *renderer = store->outbox->renderer;
    int64_t size = pg_binary_integer(page, row, SIZE);

    if (size < 0 || (size_t)size > store->outbox->most_event_bytes)
        return render_oversized(renderer, store->row, (size_t)(size < 0 ? -size / EXPANSION + 1 : size));
    if (store->origin == ORIGIN_TABLE)
        return render_row(renderer, store->row, false);
    struct slice message = pg_slice(page, row, FIRST_VALUE + (int)store->column_count);
    if (message.data)
        return render_message(renderer, message, false);
    bool complete = slice_equal(pg_slice(page, row, PLACE), slice_of("\1"));
    return complete ? render_row(renderer, store->row, false)
                    : render_incomplete(renderer, store->row, false);
}

struct event *store_event(struct store *store, const PGresult *page, int row) {
    const struct open_outbox *outbox = store->outbox;
    int64_t seq = pg_binary_integer(page, row, SEQ);
    int64_t born_usec = pg_binary_integer(page, row, BORN);

    for (size_t i = 0; i < store->column_count; i++)
        store->row[store->columns[i]] = pg_slice(page, row, FIRST_VALUE + (int)i);
    struct event *event = render(store, page, row);
    event->origin = store->origin;
    event->xmin = (uint32_t)pg_binary_integer(page, row, XMIN);
    if (born_usec > 0 && born_usec < INT64_MAX)
        event->born_usec = born_usec + outbox->guard->clock_offset_usec;
    if (store->origin == ORIGIN_TABLE) {
        memcpy(event->tid, pg_slice(page, row, PLACE).data, sizeof event->tid);
        event->row_seq = seq;
        event->has_row = true;
        return event;
    }
    event->queue_seq = seq;
    if (outbox->database->after_publish != AFTER_KEEP)
        event_set_row(event, shape_value(&outbox->table->shape, store->row, ROLE_SEQUENCE));
    return event;
}
