#include "source/queue.h"

#include "pg/rows.h"

/* $1 is all events' values in one array, and $2 the number of the event that each belongs to. An event's
 * values start with what names it. */
static const char add_sql[] =
    "INSERT INTO outboxd.queue (table_id, aggregate, event_id, column_names, column_values, message, committed_at)"
    " SELECT $6, outboxd.aggregate_key(v[1], v[2], v[3]), convert_from(v[4], 'UTF8'),"
    "  CASE WHEN NOT is_message THEN $5::text[] END, CASE WHEN NOT is_message THEN v[5:] END,"
    "  CASE WHEN is_message THEN v[5] END, timestamptz '2000-01-01 UTC' + ($4::int8[])[n] * interval '1 us'"
    " FROM (SELECT n, ($3::int8[])[n] = 1 AS is_message, array_agg(value ORDER BY at) AS v"
    "  FROM unnest($1::bytea[], $2::int8[]) WITH ORDINALITY given (value, n, at) GROUP BY n ORDER BY n) events"
    " RETURNING seq, xmin";

static const char held_sql[] =
    "SELECT n FROM unnest($1::bytea[], $2::bytea[], $3::bytea[]) WITH ORDINALITY given (type, name, id, n)"
    " WHERE (SELECT true FROM outboxd.holds WHERE table_id = $4 AND aggregate = outboxd.aggregate_key(type, name, id))";

bool queue_add(struct open_outbox *outbox, struct event *const *events, size_t count, struct error *error) {
    const struct shape *shape = &outbox->table->shape;
    AUTO(pg_parameters_free) struct pg_parameters parameters = {0};
    struct pg_array *values = pg_parameters_array(&parameters, PG_BYTEA);
    struct pg_array *owners = pg_parameters_array(&parameters, PG_INT8);
    struct pg_array *are_messages = pg_parameters_array(&parameters, PG_INT8);
    struct pg_array *times = pg_parameters_array(&parameters, PG_INT8);
    struct pg_array *names = pg_parameters_array(&parameters, PG_TEXT);

    if (count == 0)
        return true;
    pg_parameters_number(&parameters, outbox->table->id);
    for (size_t i = 0; i < shape->column_count; i++)
        pg_array_add(names, slice_of(shape->columns[i].name));
    for (size_t i = 0; i < count; i++) {
        const struct event *event = events[i];
        AUTO(free) char *shown = renderer_show(outbox->renderer, event->id);
        pg_array_add(values, event->aggregate_type);
        pg_array_add(values, event->aggregate_id);
        pg_array_add(values, event->id);
        pg_array_add(values, slice_of(shown));
        for (size_t column = 0; column < (event->is_message ? 1 : shape->column_count); column++)
            pg_array_add(values, event->kept[column]);
        while (owners->count < values->count)
            pg_array_add_int8(owners, (int64_t)i + 1);
        pg_array_add_int8(are_messages, event->is_message);
        pg_array_add_int8(times, event->born_usec - outbox->guard->clock_offset_usec);
    }

    AUTO(PQclear)
    PGresult *added = pg_run(
        outbox->conn, &(struct pg_statement){add_sql, PG_PARAMETERS(&parameters), .often = true}, error);
    if (!added)
        return error_prefix(error, "could not queue events");
    for (size_t i = 0; i < count; i++)
        flow_move_to_queue(outbox->flow, events[i], pg_integer(added, (int)i, 0),
                           (uint32_t)pg_integer(added, (int)i, 1));
    return true;
}

bool queue_find_held(struct open_outbox *outbox, const struct events *events, bool *held,
                     struct error *error) {
    AUTO(pg_parameters_free) struct pg_parameters parameters = {0};
    struct pg_array *types = pg_parameters_array(&parameters, PG_BYTEA);
    struct pg_array *names = pg_parameters_array(&parameters, PG_BYTEA);
    struct pg_array *ids = pg_parameters_array(&parameters, PG_BYTEA);
    PGresult *results[2] = {0};

    pg_parameters_number(&parameters, outbox->table->id);
    for (const struct event *event = events->first; event; event = event_next(event)) {
        pg_array_add(types, event->aggregate_type);
        pg_array_add(names, event->aggregate_id);
        pg_array_add(ids, event->aggregate_id.data ? (struct slice){0} : event->id);
    }
    const struct pg_statement statements[COUNT_OF(results)] = {
        {held_sql, PG_PARAMETERS(&parameters), .often = true},
        guard_statement(outbox->guard, GUARD_QUICK),
    };
    pg_send(outbox->conn, statements, COUNT_OF(statements));
    if (!pg_await(outbox->conn, results, error))
        return false;
    for (int row = 0; row < PQntuples(results[0]); row++)
        held[pg_integer(results[0], row, 0) - 1] = true;
    guard_take(outbox->guard, GUARD_QUICK, results[1]);
    PQclear(results[0]);
    PQclear(results[1]);
    return true;
}

bool queue_leave_to_outbox(struct open_outbox *outbox, struct error *error) {
    const struct table *table = outbox->table;
    AUTO(free) char *seq = rows_stored_sql(table, table->shape.roles[ROLE_SEQUENCE]);
    AUTO(free)
    char *sql = must_format(
        "WITH lacking AS MATERIALIZED (SELECT outboxd__id"
        "  FROM (SELECT event_id, convert_from(%s, 'UTF8')::int8 FROM outboxd.queue WHERE table_id = $1)"
        "   outboxd__queued (outboxd__id, outboxd__seq)"
        "  WHERE (SELECT true FROM %s WHERE %s AND %s = outboxd__seq LIMIT 1) IS NULL LIMIT 1),"
        " emptied AS (DELETE FROM outboxd.queue WHERE table_id = $1 AND NOT EXISTS (SELECT FROM lacking)),"
        " lifted AS (DELETE FROM outboxd.holds WHERE table_id = $1 AND queued AND NOT EXISTS (SELECT FROM lacking)"
        "  RETURNING 1),"
        " rewound AS (UPDATE outboxd.tables SET rewinds = rewinds + 1 WHERE id = $1 AND EXISTS (SELECT FROM lifted))"
        " SELECT * FROM lacking",
        seq, table->qualified, table->pending_sql, table->order_sql);
    AUTO(PQclear) PGresult *lacking = pg_query(outbox->conn, error, sql, PG_NUMBER(table->id));

    if (!lacking || PQntuples(lacking) == 0)
        return lacking != NULL;
    error_set(error, ERROR_SLOT_LOST, "polling would miss event %s, which is queued and has no pending row",
              pg_text(lacking, 0, 0));
    return error_hint(error, "Keep source = \"wal\" until it is published or skipped; run: outboxctl held");
}
