/* Settling by place answers with a count. Settling by number answers with its snapshot, and with the numbers
 * in the batch of the events whose rows it found and of those that it settled, as packed int4s.
 *
 * The config's `pending` and `mark` name columns bare, so every name that we add has a prefix. */
#include "relay/settling.h"

#include "pg/columns.h"
#include "pg/rows.h"

#include <inttypes.h>

enum field {
    SNAPSHOT,
    FOUND,
    SETTLED,
};

/* SKIP LOCKED would take the right to update. This misses shared locks, which lock_timeout catches. */
static const char unlocked_sql[] =
    "(xmax = '0' OR xmax <> ALL (ARRAY(SELECT transactionid FROM pg_locks WHERE locktype = 'transactionid')))";

static bool deletes(const struct open_outbox *outbox) {
    return outbox->database->after_publish == AFTER_DELETE;
}

/* `source` may be NULL. */
static char *change_sql(const struct open_outbox *outbox, const char *source, const char *condition) {
    const struct table *table = outbox->table;
    struct text sql = {0};

    if (deletes(outbox))
        text_format(&sql, "DELETE FROM %s", table->qualified);
    else
        text_format(&sql, "UPDATE %s SET %s", table->qualified, table->mark_sql);
    if (source)
        text_format(&sql, " %s %s", deletes(outbox) ? "USING" : "FROM", source);
    text_format(&sql, " WHERE %s", condition);
    return text_take(&sql);
}

/* A ctid is reused, and repeats across partitions, so the row must also have the number and be the version
 * that was read. Searching the sorted batch for that costs far less than a join. IS TRUE keeps the planner
 * off the order index. */
static char *by_place_sql(const struct open_outbox *outbox) {
    AUTO(free)
    char *condition =
        must_format("ctid = ANY ($3::tid[]) AND (%1$s = ($1::int8[])[width_bucket(%1$s::int8, $1::int8[])]"
                    " AND xmin = ($2::xid[])[width_bucket(%1$s::int8, $1::int8[])]) IS TRUE AND %2$s",
                    table_quoted(outbox->table, ROLE_SEQUENCE), unlocked_sql);
    AUTO(free) char *change = change_sql(outbox, NULL, condition);

    if (deletes(outbox))
        return TAKE(change);
    return must_format("WITH outboxd__done AS (%s RETURNING %s AS pending) SELECT count(*) FROM outboxd__done"
                       " WHERE pending IS NOT TRUE",
                       change, outbox->table->pending_sql);
}

/* LATERAL, because a plain join may start from the table if its statistics call it empty. */
static char *by_seq_sql(const struct open_outbox *outbox) {
    const struct table *table = outbox->table;
    AUTO(free) char *id = rows_bytes_sql(table, table->shape.roles[ROLE_ID]);
    AUTO(free)
    char *change = change_sql(outbox, "outboxd__found",
                              "outboxd__unlocked AND ctid = outboxd__tid AND tableoid = outboxd__oid");

    return must_format(
        "WITH outboxd__found AS MATERIALIZED (SELECT outboxd__n, outboxd__row.*"
        "  FROM unnest($1::int8[], $2::xid[], $3::bytea[]) WITH ORDINALITY"
        "   outboxd__batch (outboxd__seq, outboxd__xmin, outboxd__id, outboxd__n),"
        "  LATERAL (SELECT ctid, tableoid, %s FROM %s WHERE %s AND %s = outboxd__seq"
        "    AND (xmin = outboxd__xmin OR %s = outboxd__id) OFFSET 0)"
        "   outboxd__row (outboxd__tid, outboxd__oid, outboxd__unlocked)),"
        " outboxd__done AS (%s RETURNING outboxd__n, %s IS NOT TRUE AS outboxd__settled)"
        " SELECT pg_current_snapshot()::text,"
        "  (SELECT string_agg(int4send(outboxd__n::int4), '') FROM outboxd__found),"
        "  (SELECT string_agg(int4send(outboxd__n::int4), '') FROM outboxd__done WHERE outboxd__settled)",
        unlocked_sql, table->qualified, table->pending_sql, table->order_sql, id, change,
        deletes(outbox) ? "false" : table->pending_sql);
}

char *settling_sql(const struct open_outbox *outbox, enum way way) {
    if (way == WAY_QUEUE)
        return must_format("DELETE FROM outboxd.queue WHERE table_id = %" PRId64
                           " AND seq = ANY ($1::int8[])",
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

struct place {
    int64_t seq;
    uint32_t xmin;
    char tid[6];
};

static int compare_places(const void *a, const void *b) {
    const struct place *first = a;
    const struct place *second = b;

    return COMPARE(first->seq, second->seq);
}

static void add_places(struct pg_parameters *parameters, const struct events *batch) {
    struct pg_array *seqs = pg_parameters_array(parameters, PG_INT8);
    struct pg_array *xmins = pg_parameters_array(parameters, PG_XID);
    struct pg_array *tids = pg_parameters_array(parameters, PG_TID);
    AUTO(free) struct place *places = must_calloc(batch->count, sizeof *places);
    struct place *end = places;

    for (const struct event *event = batch->first; event; event = event_next(event), end++) {
        *end = (struct place){.seq = event->row_seq, .xmin = event->xmin};
        memcpy(end->tid, event->tid, sizeof end->tid);
    }
    qsort(places, batch->count, sizeof *places, compare_places);
    for (const struct place *place = places; place < end; place++) {
        pg_array_add_int8(seqs, place->seq);
        pg_array_add_xid(xmins, place->xmin);
        pg_array_add(tids, (struct slice){place->tid, sizeof place->tid});
    }
}

static void add_identities(struct pg_parameters *parameters, const struct table *table,
                           const struct events *batch) {
    struct pg_array *seqs = pg_parameters_array(parameters, PG_INT8);
    struct pg_array *xmins = pg_parameters_array(parameters, PG_XID);
    struct pg_array *ids = pg_parameters_array(parameters, PG_BYTEA);

    for (const struct event *event = batch->first; event; event = event_next(event)) {
        pg_array_add_int8(seqs, event->row_seq);
        pg_array_add_xid(xmins, event->xmin);
        pg_array_add(ids, identifying_id(table, event));
    }
}

static void add_queue_seqs(struct pg_parameters *parameters, const struct events *batch) {
    struct pg_array *seqs = pg_parameters_array(parameters, PG_INT8);

    for (const struct event *event = batch->first; event; event = event_next(event))
        pg_array_add_int8(seqs, event->queue_seq);
}

void settling_send(const struct open_outbox *outbox, struct pg_conn *conn, enum way way, const char *sql,
                   const struct events *batch) {
    AUTO(pg_parameters_free) struct pg_parameters parameters = {0};

    if (way == WAY_PLACE)
        add_places(&parameters, batch);
    else if (way == WAY_SEQ)
        add_identities(&parameters, outbox->table, batch);
    else
        add_queue_seqs(&parameters, batch);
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

uint8_t *settling_outcomes(enum way way, PGresult *const *results, const struct events *batch) {
    PGresult *result = results[SETTLING_RESULTS - 1];
    uint8_t *outcomes = must_calloc(batch->count, sizeof *outcomes);
    AUTO(snapshot_free) struct snapshot snapshot = {0};
    size_t at = 0;

    if (way != WAY_SEQ) {
        int64_t count =
            PQntuples(result) > 0 ? pg_binary_integer(result, 0, 0) : strtoll(PQcmdTuples(result), NULL, 10);
        bool all = way == WAY_QUEUE || (size_t)count == batch->count;
        return memset(outcomes, all ? OUTCOME_SETTLED : OUTCOME_NOT_FOUND, batch->count);
    }
    /* The stream can bring a commit before other connections see it. */
    snapshot_parse(&snapshot, pg_text(result, 0, SNAPSHOT));
    for (const struct event *event = batch->first; event; event = event_next(event), at++)
        if (event->origin == ORIGIN_STREAM && !snapshot_sees_end(&snapshot, event->xmin))
            outcomes[at] = OUTCOME_LEFT;
    set_outcomes(outcomes, batch->count, pg_slice(result, 0, FOUND), OUTCOME_LEFT);
    set_outcomes(outcomes, batch->count, pg_slice(result, 0, SETTLED), OUTCOME_SETTLED);
    return outcomes;
}
