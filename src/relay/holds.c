#include "relay/holds.h"

#include "base/clock.h"
#include "base/fault.h"

#include <inttypes.h>

enum {
    COUNT_MS = 1000,
    LOG_WINDOW_MS = 10 * 1000,
    LINES_IN_WINDOW = 20,
};

#define GROUP_SQL "topic, cause, partition, aggregate_type"
/* A try for a missing topic asks nothing of Kafka, and may go by what was known a moment too early. */
#define RETRY_SQL                                                                                            \
    "now() + interval '1 s' * CASE cause WHEN 'unavailable' THEN 1 WHEN 'missing topic' THEN 2 ELSE 10 END"

struct holds {
    struct open_outbox *outbox;
    struct pg_array lifted;
    struct pg_array healed;
    int64_t count;
    int64_t count_due_ms;
    struct fault *fault;
    int64_t window_end_ms;
    int lines_left;
};

/* The arrays of place_sql. */
enum {
    RAW_TYPE,
    RAW_AGGREGATE,
    RAW_ID,
    QUEUED,
    SEQ,
    SIZE,
    PARTITION,
    PROBE,
    XMIN,
    EVENT_ID,
    AGGREGATE_TYPE,
    AGGREGATE_ID,
    TOPIC,
    CAUSE,
    MESSAGE,
    HINT,
    ARRAY_COUNT,
};

/* A probe that finds no hold to renew was overtaken by a skip. The events behind it leave memory all the
 * same, so the hold is put back, but due at once: the next probe lifts it. */
static const char place_sql[] =
    "INSERT INTO outboxd.holds AS old (aggregate, table_id, queued, seq, size, partition, row_xmin, event_id,"
    "  aggregate_type, aggregate_id, topic, cause, message, hint, retry_at)"
    " SELECT DISTINCT ON (1) outboxd.aggregate_key(raw_type, raw_aggregate, raw_id), $17::int, queued = 1, seq,"
    "  size, partition, row_xmin, event_id, aggregate_type, aggregate_id, topic, cause, message, hint,"
    "  CASE probe WHEN 1 THEN now() ELSE " RETRY_SQL " END"
    " FROM unnest($1::bytea[], $2::bytea[], $3::bytea[], $4::int8[], $5::int8[], $6::int8[], $7::int8[], $8::int8[],"
    "  $9::xid[], $10::text[], $11::text[], $12::text[], $13::text[], $14::text[], $15::text[], $16::text[])"
    "  new (raw_type, raw_aggregate, raw_id, queued, seq, size, partition, probe, row_xmin, event_id,"
    "   aggregate_type, aggregate_id, topic, cause, message, hint)"
    " ON CONFLICT (table_id, aggregate) DO UPDATE"
    " SET (queued, seq, size, partition, row_xmin, event_id, topic, cause, message, hint, retry_at) ="
    "  (excluded.queued, excluded.seq, excluded.size, excluded.partition, excluded.row_xmin, excluded.event_id,"
    "   excluded.topic, excluded.cause, excluded.message, excluded.hint,"
    "   (SELECT " RETRY_SQL " FROM (SELECT excluded.cause) latest))";

static const char count_sql[] =
    "SELECT (SELECT count(*) FROM outboxd.holds WHERE table_id = $1), event_id, topic, message, hint"
    " FROM outboxd.holds WHERE table_id = $1 ORDER BY aggregate LIMIT 1";

static const char due_sql[] =
    "SELECT aggregate, queued, seq, row_xmin, size, retry_at = '-infinity' FROM outboxd.holds"
    " WHERE retry_at <= now() AND table_id = $1 AND " IN_SHARDS_SQL("aggregate",
                                                                    "$2::int8") " ORDER BY retry_at LIMIT $3";

/* A time long past puts a hold before those that are merely overdue, and keeps the order of bringing forward.
 */
static const char forward_sql[] =
    "UPDATE outboxd.holds SET retry_at = now() - interval '100 years'"
    " WHERE table_id = $1 AND retry_at BETWEEN now() - interval '50 years' AND now() AND aggregate = ANY (ARRAY("
    "  SELECT (min(ARRAY[date_part('epoch', greatest(retry_at, 'epoch'))::int8, aggregate]))[2] FROM outboxd.holds"
    "  WHERE table_id = $1 AND " IN_SHARDS_SQL("aggregate", "$2::int8") " GROUP BY " GROUP_SQL "))";

static const char release_sql[] =
    "WITH released AS (DELETE FROM outboxd.holds WHERE table_id = $3 AND aggregate = ANY ($1::int8[] || ARRAY("
    "  SELECT aggregate FROM (SELECT DISTINCT " GROUP_SQL " FROM outboxd.holds"
    "    WHERE table_id = $3 AND aggregate = ANY ($2::int8[])) healed,"
    "   LATERAL (SELECT aggregate FROM outboxd.holds WHERE table_id = $3 AND " IN_SHARDS_SQL(
        "aggregate",
        "$4::int8") "    AND (" GROUP_SQL
                    ") = (healed.topic, healed.cause, healed.partition, healed.aggregate_type) OFFSET 0) alike"
                    "  LIMIT 200000)) RETURNING 1)"
                    " UPDATE outboxd.tables SET rewinds = rewinds + 1 WHERE id = $3 AND EXISTS (SELECT FROM released)"
                    " RETURNING (SELECT count(*) FROM released)";

struct holds *holds_new(struct open_outbox *outbox) {
    struct holds *holds = must_malloc(sizeof *holds);

    *holds = (struct holds){.outbox = outbox, .count = -1, .fault = fault_new(outbox->database->name)};
    pg_array_start(&holds->lifted, PG_INT8);
    pg_array_start(&holds->healed, PG_INT8);
    return holds;
}

void holds_free(struct holds *holds) {
    if (!holds)
        return;
    text_free(&holds->lifted.bytes);
    text_free(&holds->healed.bytes);
    fault_free(holds->fault);
    free(holds);
}

static void add_shown(const struct holds *holds, struct pg_array *array, struct slice value, bool nullable) {
    AUTO(free) char *shown = renderer_show(holds->outbox->renderer, value);

    pg_array_add(array, slice_of(value.data || !nullable ? shown : NULL));
}

static void add_words(const struct holds *holds, struct pg_array *array, const char *words) {
    AUTO(free) char *storable = pg_storable(slice_of(words), SIZE_MAX, holds->outbox->table->shape.encoding);

    pg_array_add(array, slice_of(storable));
}

static void add_hold(const struct holds *holds, struct pg_array *arrays, const struct lane *lane) {
    const struct event *event = lane_events(lane)->first;
    const char *topic = NULL;
    int32_t partition = 0;
    struct error error;
    enum cause cause = lane_explain(lane, &topic, &partition, &error);

    pg_array_add(&arrays[RAW_TYPE], event->aggregate_type);
    pg_array_add(&arrays[RAW_AGGREGATE], event->aggregate_id);
    pg_array_add(&arrays[RAW_ID], event->id);
    pg_array_add_int8(&arrays[QUEUED], event->origin == ORIGIN_QUEUE);
    pg_array_add_int8(&arrays[SEQ], event_seq(event));
    pg_array_add_int8(&arrays[SIZE], (int64_t)event->parcel.size);
    pg_array_add_int8(&arrays[PARTITION], partition);
    pg_array_add_int8(&arrays[PROBE], event->is_probe);
    pg_array_add_xid(&arrays[XMIN], event->xmin);
    add_shown(holds, &arrays[EVENT_ID], event->id, false);
    add_shown(holds, &arrays[AGGREGATE_TYPE], event->aggregate_type, false);
    add_shown(holds, &arrays[AGGREGATE_ID], event->aggregate_id, true);
    add_words(holds, &arrays[TOPIC], topic);
    add_words(holds, &arrays[CAUSE], cause_name(cause));
    add_words(holds, &arrays[MESSAGE], error.message);
    add_words(holds, &arrays[HINT], error.hint);
}

/* A missing topic can hold thousands in a second; `outboxctl held` lists those that the log leaves out. */
static void log_hold(struct holds *holds, const struct lane *lane) {
    const struct event *event = lane_events(lane)->first;
    const char *topic = NULL;
    int32_t partition = 0;
    struct error error;

    if (clock_ms() >= holds->window_end_ms) {
        holds->window_end_ms = clock_ms() + LOG_WINDOW_MS;
        holds->lines_left = LINES_IN_WINDOW;
    }
    if (event->is_probe || holds->lines_left == 0 ||
        lane_explain(lane, &topic, &partition, &error) == CAUSE_UNAVAILABLE)
        return;
    holds->lines_left--;
    AUTO(free) char *id = renderer_show(holds->outbox->renderer, event->id);
    AUTO(free) char *aggregate = renderer_show(holds->outbox->renderer, event->aggregate_id);
    bool names_topic = !topic[0] || strstr(error.message, topic);
    error_prefix(&error, "could not publish event %s%s%s%s, so aggregate %s is held", id,
                 names_topic ? "" : " to topic \"", names_topic ? "" : topic, names_topic ? "" : "\"",
                 event->aggregate_id.data ? aggregate : "NULL");
    error_hint(&error, "%s It is tried again by itself; to go on without it, run: outboxctl -d %s skip %s",
               error.hint, holds->outbox->database->name, id);
    log_error(LOG_WARNING, ABOUT(holds->outbox->database->name, topic[0] ? topic : NULL, id), &error);
}

bool holds_place(struct holds *holds, struct lane *const *lanes, size_t count, struct error *error) {
    struct open_outbox *outbox = holds->outbox;
    AUTO(pg_parameters_free) struct pg_parameters parameters = {0};

    for (int i = 0; i < ARRAY_COUNT; i++)
        pg_parameters_array(&parameters, i < QUEUED  ? PG_BYTEA
                                         : i < XMIN  ? PG_INT8
                                         : i == XMIN ? PG_XID
                                                     : PG_TEXT);
    pg_parameters_number(&parameters, outbox->table->id);
    for (size_t i = 0; i < count; i++)
        add_hold(holds, parameters.arrays, lanes[i]);
    if (!pg_discard(pg_run(outbox->conn,
                           &(struct pg_statement){place_sql, PG_PARAMETERS(&parameters), .often = true},
                           error)))
        return error_prefix(error, "could not hold an aggregate");

    outbox->guard->has_holds = true;
    for (size_t i = 0; i < count; i++) {
        log_hold(holds, lanes[i]);
        struct events events = lanes_take_out(outbox->flow->lanes, lanes[i]);
        while (events.first)
            flow_end(outbox->flow, events_pop(&events));
    }
    return true;
}

static void raise_fault(struct holds *holds, const PGresult *sample) {
    const char *id = pg_text(sample, 0, 1);
    const char *topic = pg_text(sample, 0, 2);
    struct error error;

    error_set(&error, ERROR_EVENT_HELD, "%" PRId64 " aggregate%s held%s behind event %s: %s", holds->count,
              holds->count == 1 ? " is" : "s are", holds->count == 1 ? "" : ", one of them", id,
              pg_text(sample, 0, 3));
    error_hint(&error, "%s To see all holds, run: outboxctl held", pg_text(sample, 0, 4));
    fault_raise(holds->fault, &error, ABOUT(.topic = topic[0] ? topic : NULL, .event_id = id));
}

bool holds_count(struct holds *holds, struct error *error) {
    struct open_outbox *outbox = holds->outbox;
    int64_t began_usec = clock_usec();

    if (!outbox->guard->has_holds) {
        holds->count = holds->count_due_ms = 0;
        fault_clear(holds->fault, "no aggregate is held any longer");
    }
    if (!outbox->guard->has_holds || began_usec / 1000 < holds->count_due_ms)
        return true;
    AUTO(PQclear) PGresult *sample = pg_query(outbox->conn, error, count_sql, PG_NUMBER(outbox->table->id));
    holds->count_due_ms = clock_after_rest_ms(began_usec, COUNT_MS);
    if (sample && PQntuples(sample) > 0) {
        holds->count = pg_integer(sample, 0, 0);
        raise_fault(holds, sample);
    }
    return sample != NULL;
}

int64_t holds_counted(const struct holds *holds) {
    return holds->count;
}

int holds_find_due(struct holds *holds, uint64_t shards, struct due_hold *due, size_t most,
                   struct error *error) {
    struct pg_statement statement = {due_sql, .often = true,
                                     PG_TEXT_VALUES(PG_NUMBER(holds->outbox->table->id),
                                                    PG_NUMBER((int64_t)shards), PG_NUMBER((int64_t)most))};
    AUTO(PQclear) PGresult *found = pg_run(holds->outbox->conn, &statement, error);

    for (int row = 0; row < PQntuples(found); row++)
        due[row] = (struct due_hold){.key = pg_integer(found, row, 0),
                                     .origin = pg_boolean(found, row, 1) ? ORIGIN_QUEUE : ORIGIN_TABLE,
                                     .seq = pg_integer(found, row, 2),
                                     .xmin = (uint32_t)pg_integer(found, row, 3),
                                     .size = (size_t)pg_integer(found, row, 4),
                                     .asked = pg_boolean(found, row, 5)};
    return found ? PQntuples(found) : -1;
}

bool holds_postpone(struct holds *holds, const struct due_hold *due, size_t count, struct error *error) {
    static const char sql[] = "UPDATE outboxd.holds SET retry_at = " RETRY_SQL
                              " WHERE aggregate = ANY ($1::int8[]) AND table_id = $2";
    AUTO(pg_parameters_free) struct pg_parameters parameters = {0};
    struct pg_array *keys = pg_parameters_array(&parameters, PG_INT8);

    for (size_t i = 0; i < count; i++)
        pg_array_add_int8(keys, due[i].key);
    pg_parameters_number(&parameters, holds->outbox->table->id);
    return pg_discard(pg_run(holds->outbox->conn,
                             &(struct pg_statement){sql, PG_PARAMETERS(&parameters), .often = true}, error));
}

bool holds_bring_forward(struct holds *holds, uint64_t shards, struct error *error) {
    return pg_execute(holds->outbox->conn, error, forward_sql, PG_NUMBER(holds->outbox->table->id),
                      PG_NUMBER((int64_t)shards));
}

void holds_lift(struct holds *holds, int64_t key, bool healed) {
    pg_array_add_int8(&holds->lifted, key);
    if (healed)
        pg_array_add_int8(&holds->healed, key);
}

bool holds_release(struct holds *holds, uint64_t shards, struct error *error) {
    struct open_outbox *outbox = holds->outbox;

    if (holds->lifted.count == 0)
        return true;
    struct pg_statement statement = {
        release_sql,
        PG_TEXT_VALUES(holds->lifted.bytes.data, holds->healed.bytes.data, PG_NUMBER(outbox->table->id),
                       PG_NUMBER((int64_t)shards)),
        .sizes = (const int[]){(int)holds->lifted.bytes.size, (int)holds->healed.bytes.size, 0, 0}};
    AUTO(PQclear) PGresult *released = pg_run(outbox->conn, &statement, error);
    if (!released)
        return error_prefix(error, "could not release a hold");
    if (PQntuples(released) > 0)
        log_write(LOG_INFO, ABOUT(.database = outbox->database->name), "released %s held aggregate%s",
                  pg_text(released, 0, 0), pg_integer(released, 0, 0) == 1 ? "" : "s");
    pg_array_start(&holds->lifted, PG_INT8);
    pg_array_start(&holds->healed, PG_INT8);
    return true;
}
