/* Each statement answers with its snapshot, and with the numbers in the batch of the events whose rows it
 * found and of those that it settled, as packed int4s.
 *
 * The config's `pending` and `mark` name columns bare, so every name that we add has a prefix. */
#include "relay/settling.h"

#include "pg/columns.h"
#include "pg/rows.h"

#include <inttypes.h>

#define NUMBERS_SQL(from) "(SELECT string_agg(int4send(outboxd__n::int4), '') FROM " from ")"

enum field {
    SNAPSHOT,
    FOUND,
    SETTLED,
};

/* SKIP LOCKED would take the right to update. This misses shared locks, which lock_timeout catches. */
static const char unlocked_sql[] =
    "(xmax = '0' OR xmax <> ALL (ARRAY(SELECT transactionid FROM pg_locks WHERE locktype = 'transactionid')))";

static char *change_sql(const struct open_outbox *outbox, const char *source, const char *condition) {
    const struct table *table = outbox->table;

    if (outbox->database->after_publish == AFTER_DELETE)
        return must_format("DELETE FROM %s USING %s WHERE %s RETURNING outboxd__n, true AS outboxd__settled",
                           table->qualified, source, condition);
    return must_format(
        "UPDATE %s SET %s FROM %s WHERE %s RETURNING outboxd__n, %s IS NOT TRUE AS outboxd__settled",
        table->qualified, table->mark_sql, source, condition, table->pending_sql);
}

/* A ctid is reused, and repeats across partitions, so the row must also be the version that was read. IS TRUE
 * keeps the planner off the order index. */
static char *by_place_sql(const struct open_outbox *outbox) {
    AUTO(free)
    char *condition =
        must_format("ctid = outboxd__tid AND xmin = outboxd__xmin AND (%s = outboxd__seq) IS TRUE AND %s",
                    table_quoted(outbox->table, ROLE_SEQUENCE), unlocked_sql);
    AUTO(free)
    char *change = change_sql(outbox,
                              "unnest($1::int8[], $2::xid[], $3::tid[]) WITH ORDINALITY"
                              " outboxd__batch (outboxd__seq, outboxd__xmin, outboxd__tid, outboxd__n)",
                              condition);

    return must_format("WITH outboxd__done AS (%s) SELECT '', ''::bytea, " NUMBERS_SQL(
                           "outboxd__done WHERE outboxd__settled"),
                       change);
}

/* LATERAL, because a plain join may start from the table if its statistics call it empty. */
static char *by_seq_sql(const struct open_outbox *outbox) {
    const struct table *table = outbox->table;
    AUTO(free) char *id = rows_bytes_sql(table, table->shape.roles[ROLE_ID]);
    AUTO(free)
    char *change = change_sql(outbox, "outboxd__found",
                              "outboxd__unlocked AND ctid = outboxd__tid AND tableoid = outboxd__oid");

    return must_format("WITH outboxd__found AS MATERIALIZED (SELECT outboxd__n, outboxd__row.*"
                       "  FROM unnest($1::int8[], $2::xid[], $3::bytea[]) WITH ORDINALITY"
                       "   outboxd__batch (outboxd__seq, outboxd__xmin, outboxd__id, outboxd__n),"
                       "  LATERAL (SELECT ctid, tableoid, %s FROM %s WHERE %s AND %s = outboxd__seq"
                       "    AND (xmin = outboxd__xmin OR %s = outboxd__id) OFFSET 0)"
                       "   outboxd__row (outboxd__tid, outboxd__oid, outboxd__unlocked)),"
                       " outboxd__done AS (%s)"
                       " SELECT pg_current_snapshot()::text, " NUMBERS_SQL(
                           "outboxd__found") ","
                                             " " NUMBERS_SQL("outboxd__done WHERE outboxd__settled"),
                       unlocked_sql, table->qualified, table->pending_sql, table->order_sql, id, change);
}

char *settling_sql(const struct open_outbox *outbox, enum way way) {
    if (way == WAY_QUEUE)
        return must_format("WITH done AS (DELETE FROM outboxd.queue WHERE table_id = %" PRId64
                           " AND seq = ANY ($1::int8[])) SELECT '', ''::bytea, ''::bytea",
                           outbox->table->id);
    if (outbox->database->after_publish == AFTER_KEEP)
        return NULL;
    return way == WAY_PLACE ? by_place_sql(outbox) : by_seq_sql(outbox);
}

/* An id that is drawn from the sequence says no more than the number does. */
static struct slice identifying_id(const struct table *table, const struct event *event) {
    bool is_number = table->shape.roles[ROLE_ID] == table->shape.roles[ROLE_SEQUENCE];

    return is_number && event->origin == ORIGIN_TABLE ? (struct slice){0} : event->id;
}

void settling_send(const struct open_outbox *outbox, struct pg_conn *conn, enum way way, const char *sql,
                   const struct events *batch) {
    AUTO(pg_parameters_free) struct pg_parameters parameters = {0};
    struct pg_array *seqs = pg_parameters_array(&parameters, PG_INT8);
    struct pg_array *xmins = way == WAY_QUEUE ? NULL : pg_parameters_array(&parameters, PG_XID);
    struct pg_array *others =
        way == WAY_QUEUE ? NULL : pg_parameters_array(&parameters, way == WAY_PLACE ? PG_TID : PG_BYTEA);

    for (const struct event *event = batch->first; event; event = event_next(event)) {
        pg_array_add_int8(seqs, way == WAY_QUEUE ? event->queue_seq : event->row_seq);
        if (way == WAY_QUEUE)
            continue;
        pg_array_add_xid(xmins, event->xmin);
        pg_array_add(others, way == WAY_PLACE ? (struct slice){event->tid, sizeof event->tid}
                                              : identifying_id(outbox->table, event));
    }
    /* A pooler, or a second connection, may lead to another server, where the same numbers are other events.
     * The cast fails there, and with it the whole pipeline. */
    AUTO(free)
    char *check = must_format("SELECT set_config('lock_timeout', '100ms', true),"
                              " (CASE WHEN %s <> $1 THEN 'the server has restarted' END)::int",
                              guard_server_start_sql);
    const struct pg_statement statements[SETTLING_RESULTS] = {
        {check, PG_TEXT_VALUES(PG_NUMBER(outbox->guard->server_start_usec)), .often = true},
        {sql, PG_PARAMETERS(&parameters), .binary_result = true, .often = true},
    };
    pg_send(conn, statements, SETTLING_RESULTS);
}

static void set_outcomes(uint8_t *outcomes, size_t count, struct slice numbers, enum outcome outcome) {
    uint32_t number = 0;

    for (size_t at = 0; at + sizeof number <= numbers.size; at += sizeof number) {
        memcpy(&number, numbers.data + at, sizeof number);
        if (be32toh(number) - 1 < count)
            outcomes[be32toh(number) - 1] = outcome;
    }
}

uint8_t *settling_outcomes(PGresult *const *results, const struct events *batch) {
    const PGresult *result = results[SETTLING_RESULTS - 1];
    uint8_t *outcomes = must_calloc(batch->count, sizeof *outcomes);
    AUTO(snapshot_free) struct snapshot snapshot = {0};
    size_t at = 0;

    /* The stream can bring a commit before other connections see it. */
    snapshot_parse(&snapshot, pg_text(result, 0, SNAPSHOT));
    for (const struct event *event = batch->first; event; event = event_next(event), at++)
        if (event->origin == ORIGIN_STREAM && !snapshot_sees_end(&snapshot, event->xmin))
            outcomes[at] = OUTCOME_LEFT;
    set_outcomes(outcomes, batch->count, pg_slice(result, 0, FOUND), OUTCOME_LEFT);
    set_outcomes(outcomes, batch->count, pg_slice(result, 0, SETTLED), OUTCOME_SETTLED);
    return outcomes;
}
