#include "ctl/unconfirmed.h"

#include "ctl/history.h"
#include "ctl/output.h"
#include "kafka/readback.h"
#include "source/relation.h"

enum {
    MOST_EVENTS = 10000,
    /* Too little only makes an event look absent. */
    CLOCK_SLACK_MS = 60 * 1000,
};

struct sought {
    char *name; /* the topic and the id */
    char *key;  /* may be NULL */
    bool seen;
};

struct decoding {
    struct unconfirmed *unconfirmed;
    const struct database_settings *database;
    struct renderer *renderer;
    struct relation *relation;
    int64_t committed_ms;
};

static void decoding_free_at(struct decoding *decoding) {
    relation_free(decoding->relation);
    renderer_free(decoding->renderer);
}

static void sought_free(void *item) {
    struct sought *sought = item;

    free(sought->name);
    free(sought->key);
    free(sought);
}

void unconfirmed_free(struct unconfirmed *unconfirmed) {
    index_free(&unconfirmed->events, sought_free);
    index_free(&unconfirmed->topics, readback_topic_free);
    *unconfirmed = (struct unconfirmed){0};
}

static char *name_of(const char *topic, struct slice id) {
    return must_format("%s %.*s", topic, (int)id.size, id.data ? id.data : "");
}

/* Frees the event. */
static bool note_event(struct decoding *decoding, struct event *given, struct error *error) {
    AUTO(free) struct event *event = given;
    struct unconfirmed *unconfirmed = decoding->unconfirmed;
    const struct record *record = &event->parcel.record;

    if (event->flaw)
        return error_set(error, ERROR_EVENT_HELD, "%s", event->flaw->message);
    if (unconfirmed->events.count == MOST_EVENTS)
        return error_set(error, ERROR_SLOT, "it is more than %s events behind", COUNT_TEXT(MOST_EVENTS));
    AUTO(free) char *name = name_of(record->topic, record_id(record));
    if (index_find(&unconfirmed->events, name))
        return error_set(error, ERROR_TABLE, "two events have the same topic and id: %s", name);

    struct sought *sought = must_calloc(1, sizeof *sought);
    sought->name = TAKE(name);
    sought->key = record->key.data ? must(strndup(record->key.data, record->key.size)) : NULL;
    index_add(&unconfirmed->events, sought);
    unconfirmed->unseen++;

    struct readback_topic *topic = index_find(&unconfirmed->topics, record->topic);
    if (!topic)
        index_add(&unconfirmed->topics, topic = readback_topic_new(record->topic));
    topic->from_ms = LESSER(topic->from_ms, decoding->committed_ms - CLOCK_SLACK_MS);
    return true;
}

static bool take_change(struct decoding *decoding, struct slice bytes, struct error *error) {
    struct pgoutput change;

    if (!pgoutput_decode(bytes, &change))
        return error_set(error, ERROR_SLOT, "it holds a change that cannot be decoded");
    if (change.kind == PGOUTPUT_BEGIN)
        decoding->committed_ms = (change.committed_usec + POSTGRES_EPOCH_USEC) / 1000;
    if (change.kind == PGOUTPUT_RELATION)
        relation_describe(decoding->relation, change.columns);
    if (change.kind == PGOUTPUT_MESSAGE && change.transactional &&
        slice_equal(change.prefix, slice_of(decoding->database->message_prefix)))
        return note_event(decoding, render_message(decoding->renderer, change.content, false), error);
    if (change.kind != PGOUTPUT_INSERT)
        return true;
    const struct slice *row = relation_row(decoding->relation, change.columns);
    return row ? note_event(decoding, render_row(decoding->renderer, row, false), error)
               : error_set(error, ERROR_SLOT, "it holds an insert that does not fit the table");
}

#define COPY_SQL "'outboxd_copy_' || pg_backend_pid()"

/* Which publication the other program reads is not known, so all that have the table are asked for, but for
 * outboxd's own, which is too new to decode with. Each change gets the header that it has in a stream. */
static const char changes_sql[] =
    "DECLARE changes CURSOR FOR WITH tree (relid) AS (SELECT $2::oid UNION SELECT relid FROM pg_partition_tree($2))"
    " SELECT 'w'::bytea || decode(repeat('00', 24), 'hex') || data"
    " FROM pg_logical_slot_peek_binary_changes(" COPY_SQL
    ", $1, NULL, 'proto_version', '1', 'messages', 'true',"
    "  'publication_names', (SELECT string_agg(quote_ident(pubname), ',') FROM pg_publication"
    "   WHERE pubinsert AND pubname NOT IN (SELECT publication FROM outboxd.streams)"
    "    AND EXISTS (SELECT FROM pg_get_publication_tables(pubname::text) JOIN tree USING (relid))))"
    " WHERE chr(get_byte(data, 0)) IN ('B', 'M') OR (chr(get_byte(data, 0)) IN ('R', 'I')"
    "  AND substr(data, 2, 4) IN (SELECT oidsend(relid) FROM tree))";

static bool read_changes(struct decoding *decoding, struct pg_conn *conn, struct error *error) {
    /* The renderer takes text in the server's encoding. */
    if (!pg_execute(conn, error, "SET LOCAL client_encoding = SQL_ASCII"))
        return false;
    for (;;) {
        AUTO(PQclear)
        PGresult *changes =
            pg_run(conn, &(struct pg_statement){"FETCH 100 FROM changes", .binary_result = true}, error);
        if (!changes || PQntuples(changes) == 0)
            return changes != NULL;
        for (int row = 0; row < PQntuples(changes); row++)
            if (!take_change(decoding, pg_slice(changes, row, 0), error))
                return false;
    }
}

bool unconfirmed_read(struct unconfirmed *unconfirmed, struct pg_conn *conn,
                      const struct database_settings *database, const struct table *table, const char *slot,
                      const char *end_lsn, struct error *error) {
    AUTO(decoding_free)
    struct decoding decoding = {unconfirmed, database,
                                .renderer = renderer_new(database, &table->shape, SIZE_MAX, error)};
    struct error ignored;

    if (!decoding.renderer || !pg_begin(conn, error))
        return false;
    decoding.relation = relation_new(&table->shape, decoding.renderer);
    bool read =
        pg_execute(conn, error, "SELECT pg_copy_logical_replication_slot($1, " COPY_SQL ", true, 'pgoutput')",
                   slot) &&
        pg_execute(conn, error, changes_sql, end_lsn, PG_NUMBER(table->oid)) &&
        read_changes(&decoding, conn, error);
    /* After an error of its own, the server has dropped the copy already. */
    pg_execute(conn, &ignored, "SELECT pg_drop_replication_slot(" COPY_SQL ")");
    pg_rollback(conn);
    return read;
}

static bool refuse_misplaced(const struct sought *sought, const rd_kafka_message_t *record, bool same_key,
                             struct error *error) {
    const char *id = strchr(sought->name, ' ') + 1;

    if (same_key)
        error_set(error, ERROR_CONFIG, "the connector sent event %s to another partition than outboxd would",
                  id);
    else
        error_set(error, ERROR_CONFIG,
                  "the connector sent event %s with the key <%.*s>, and outboxd's is <%s>", id,
                  (int)record->key_len, record->key ? (const char *)record->key : "",
                  sought->key ? sought->key : "");
    return error_hint(error, "Its aggregate's events would be in two partitions, and out of order. Give the "
                             "route the connector's key, as outboxd(7) shows, and run this again.");
}

static bool see_record(const struct readback_topic *topic, const rd_kafka_message_t *record, void *context,
                       struct error *error) {
    struct unconfirmed *unconfirmed = context;
    AUTO(free) char *name = name_of(topic->name, readback_header(record, "id"));
    struct sought *sought = index_find(&unconfirmed->events, name);
    struct slice key = {record->key, record->key_len};

    if (!sought || sought->seen || readback_header(record, "source").data)
        return true;
    bool same_key = slice_equal(key, slice_of(sought->key));
    unconfirmed->misplaced =
        key.data &&
        (!same_key || (int32_t)client_hash(key.data, key.size) % topic->partition_count != record->partition);
    if (unconfirmed->misplaced)
        return refuse_misplaced(sought, record, same_key, error);
    sought->seen = true;
    unconfirmed->unseen--;
    return true;
}

bool unconfirmed_seek(struct unconfirmed *unconfirmed, const struct kafka_settings *kafka,
                      struct error *error) {
    return readback(kafka, &unconfirmed->topics,
                    &(struct readback_visitor){see_record, .context = unconfirmed}, error);
}
