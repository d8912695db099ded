/* outboxctl verify: reads the published events of a range from the table, then the topics that they belong
 * in, and has the two audited. The table goes first, so that whatever it calls published is in Kafka by the
 * time that Kafka is read, and no snapshot waits on a broker. */
#include "base/clock.h"
#include "ctl/findings.h"
#include "ctl/history.h"
#include "ctl/output.h"
#include "pg/columns.h"
#include "pg/rows.h"

#include <sysexits.h>

enum {
    EVENTS_LISTED = 20,
    MOST_EVENTS_LISTED = 100000,
    /* Kafka is searched by the relay's clock, and the table has the database's. */
    CLOCK_SLACK_MS = 10 * 60 * 1000,
    STREAM_PATIENCE_MS = 15 * 1000,
    LOOK_AGAIN_MS = 50,
};

enum field {
    AGGREGATE,
    RANK,
    TIME,
    CREATED,
    BEFORE_INIT,
    FIRST_COLUMN,
};

struct verification {
    struct history history;
    struct slice *row;
    struct audit *audit;
    struct findings *findings;
    struct index topics;
    struct readback_visitor reader;
    int64_t events;
    int64_t unchecked; /* today's routes give them no record, or they have no id */
    int64_t records;
};

static void verification_free_at(struct verification *verification) {
    free(verification->row);
    audit_free(verification->audit);
    findings_free(verification->findings);
    index_free(&verification->topics, readback_topic_free);
    history_close_at(&verification->history);
}

/* Whether some route's topic or key might be made of the payload. */
static bool routes_by_payload(const struct outbox *outbox) {
    const struct shape *shape = &outbox->table->shape;
    const char *names[] = {role_name(ROLE_PAYLOAD), shape->columns[shape->roles[ROLE_PAYLOAD]].name};

    for (size_t i = 0; i < outbox->database->route_count; i++)
        for (size_t name = 0; name < COUNT_OF(names); name++)
            if (strstr(outbox->database->routes[i].topic, names[name]) ||
                strstr(outbox->database->routes[i].key, names[name]))
                return true;
    return false;
}

/* Events after the range are read too: they are what compaction keeps. */
static char *events_sql(const struct history *history) {
    const struct table *table = history->outbox.table;
    const char *time = history->time_sql ? history->time_sql : "NULL::timestamptz";
    AUTO(free) char *aggregate = rows_key_sql(table);
    struct text sql = {0};

    text_format(&sql, "SELECT %s, %s, %s, %s,", aggregate, history->rank_sql, time,
                table->created_sql ? table->created_sql : "NULL::timestamptz");
    text_format(&sql,
                " (%s < (SELECT recorded_at FROM outboxd.tables WHERE id = %s)"
                " AND age(xmin) > (SELECT age(xmin) FROM outboxd.tables WHERE id = %s))::integer",
                time, history->outbox.id, history->outbox.id);
    for (size_t i = 0; i < table->shape.column_count; i++) {
        AUTO(free) char *value = rows_value_sql(table, i);
        if (i == table->shape.roles[ROLE_PAYLOAD] && !routes_by_payload(&history->outbox))
            text_format(&sql, ", CASE WHEN num_nulls(%s) = 0 THEN '0' END", table->shape.columns[i].quoted);
        else
            text_format(&sql, ", %s", history_reads(history, i) ? value : "NULL");
    }
    text_format(&sql, " FROM %s WHERE %s", table->qualified, history->published_sql);
    history_add_range(&sql, history->time_sql, history->since_usec, NEVER);
    return text_take(&sql);
}

static bool expect_event(const PGresult *result, void *context, struct error *error) {
    struct verification *verification = context;
    const struct history *history = &verification->history;
    struct slice *row = verification->row;
    struct audit_event event = {
        .aggregate = pg_binary_integer(result, 0, AGGREGATE),
        .rank = pg_binary_integer(result, 0, RANK),
        .time_usec = GREATER(history_time(result, TIME), -1),
        .created_usec = GREATER(history_time(result, CREATED), -1),
        .before_init = pg_binary_integer(result, 0, BEFORE_INIT),
    };
    struct record record;
    struct error ignored;

    for (size_t i = 0; i < history->outbox.table->shape.column_count; i++)
        row[i] = pg_slice(result, 0, FIRST_COLUMN + (int)i);
    event.bystander = event.time_usec >= history->until_usec;
    if (router_render(history->router, row, &record, &ignored) != CAUSE_NONE || !record_id(&record).data) {
        verification->unchecked += !event.bystander;
        return true;
    }
    struct readback_topic *topic = index_find(&verification->topics, record.topic);
    if (!topic)
        index_add(&verification->topics, topic = readback_topic_new(record.topic));
    /* The mark may have come long after the record, but no record comes before its row. */
    int64_t earliest_usec =
        event.created_usec < 0 ? event.time_usec : LESSER(event.created_usec, event.time_usec);
    topic->from_ms = LESSER(topic->from_ms, earliest_usec / 1000 - CLOCK_SLACK_MS);
    event.topic = topic;
    event.tombstone = !record.value.data;
    verification->events += !event.bystander;
    progress_show("reading the table", verification->events, 0);
    return findings_label(verification->findings, record_id(&record),
                          shape_value(&history->outbox.table->shape, row, ROLE_AGGREGATE_ID), &event.label,
                          error) &&
           audit_expect(verification->audit, &event, record_id(&record), record.key, error);
}

static bool see_record(const struct readback_topic *topic, const rd_kafka_message_t *message, void *context,
                       struct error *error) {
    struct verification *verification = context;
    bool ours = slice_equal(readback_header(message, "source"),
                            slice_of(verification->history.outbox.database->name));
    struct audit_record record = {
        .topic = topic,
        .id = ours ? readback_header(message, "id") : (struct slice){0},
        .key = {message->key, message->key_len},
        .partition = message->partition,
        .offset = message->offset,
        .time_ms = rd_kafka_message_timestamp(message, NULL),
    };

    verification->records++;
    progress_show("reading Kafka", verification->reader.offsets_done, verification->reader.offset_count);
    return audit_see(verification->audit, &record, error);
}

/* Under "keep" a row is there before it is published. */
static bool await_stream(const struct outbox *outbox, bool *caught_up, struct error *error) {
    AUTO(PQclear) PGresult *end = pg_query(outbox->conn, error, "SELECT pg_current_wal_lsn()");

    for (int64_t deadline_ms = clock_ms() + STREAM_PATIENCE_MS; end; poll(NULL, 0, LOOK_AGAIN_MS)) {
        AUTO(PQclear)
        PGresult *slot = pg_query(outbox->conn, error,
                                  "SELECT confirmed_flush_lsn >= $2::pg_lsn, active FROM outboxd.streams"
                                  " JOIN pg_replication_slots ON slot_name = slot WHERE table_id = $1",
                                  outbox->id, pg_text(end, 0, 0));
        *caught_up = PQntuples(slot) > 0 && pg_boolean(slot, 0, 0);
        if (PQntuples(slot) == 0 || *caught_up || !pg_boolean(slot, 0, 1) || clock_ms() > deadline_ms)
            return slot != NULL;
    }
    return false;
}

static void add_note(json_object *notes, char *note) {
    output_line("  %s", note);
    json_object_array_add(notes, json_of_text(note));
    free(note);
}

static void show_summary(const struct verification *verification, bool caught_up, json_object *report) {
    const struct history *history = &verification->history;
    const char *since = history->since_usec == SINCE_EVER ? NULL : TIME_TEXT(history->since_usec);
    const char *until = TIME_TEXT(LESSER(history->until_usec, history->now_usec));
    int64_t topic_count = (int64_t)verification->topics.count;

    json_set_text(report, "since", since);
    json_set_text(report, "until", until);
    json_set_integer(report, "events", verification->events);
    json_set_integer(report, "unchecked", verification->unchecked);
    json_set_integer(report, "records", verification->records);
    output_line("%s: compared %s event%s from %s to %s with %s topic%s", history->outbox.database->name,
                COUNT_TEXT(verification->events), plural(verification->events), since ? since : "the start",
                until, COUNT_TEXT(topic_count), plural(topic_count));

    json_object *notes = json_set_array(report, "notes");
    int64_t retention_ms = history->outbox.database->retention_ms;
    if (history->since_usec < history->kept_since_usec)
        add_note(notes, must_format("The table keeps events for only %s.", DURATION_TEXT(retention_ms)));
    if (verification->unchecked > 0)
        add_note(notes,
                 must_format(
                     "%s more could not be looked for: the routes give them no record, or they have no id.",
                     COUNT_TEXT(verification->unchecked)));
    if (!caught_up && findings_have_faults(verification->findings))
        add_note(
            notes,
            must_strdup("The relay is behind, so missing events may only be pending. See: outboxctl status"));
    for (size_t i = 0; i < verification->topics.count; i++) {
        const struct readback_topic *topic = verification->topics.items[i];
        if (topic->partition_count == 0)
            add_note(notes, must_format("Topic %s does not exist.", topic->name));
        else if (!topic->settings_known)
            add_note(
                notes,
                must_format(
                    "Kafka did not tell the settings of topic %s, so whatever retention or compaction could have removed is put down to them.",
                    topic->name));
    }
}

static bool verify_database(struct ctl *ctl, const struct database_settings *database, json_object *report,
                            struct error *error) {
    AUTO(verification_free) struct verification verification = {.reader = {see_record, &verification}};
    struct history *history = &verification.history;
    bool caught_up = true;

    if (database->after_publish == AFTER_DELETE) {
        error_set(error, ERROR_CONFIG,
                  "with after_publish = \"delete\", the table keeps nothing to compare with Kafka");
        return error_hint(error, "Set after_publish = \"mark\", and a retention.");
    }
    if (!history_open(history, ctl, database, error))
        return false;
    if (history->since_usec == SINCE_EVER && history->time_sql)
        history->since_usec =
            GREATER(LESSER(history->until_usec, history->now_usec) - INT64_C(3600) * 1000000, 0);
    verification.row = must_calloc(history->outbox.table->shape.column_count, sizeof *verification.row);
    struct audit_terms terms = {
        .now_usec = history->now_usec,
        .times_are_marks = history->outbox.table->marks_time && database->after_publish == AFTER_MARK,
        .in_commit_order = database->source == SOURCE_WAL,
    };
    verification.audit = audit_new(terms, error);
    verification.findings =
        findings_new((size_t)ctl_count_option(ctl, "limit", EVENTS_LISTED, MOST_EVENTS_LISTED), error);

    AUTO(free) char *sql = events_sql(history);
    if (!verification.audit || !verification.findings ||
        !history_stream(history, sql, expect_event, &verification, error) ||
        (database->after_publish == AFTER_KEEP && !await_stream(&history->outbox, &caught_up, error)) ||
        !readback(&ctl->settings->kafka, &verification.topics, &verification.reader, error) ||
        !audit_judge(verification.audit, findings_add, verification.findings, error))
        return false;
    show_summary(&verification, caught_up, report);
    return findings_show(verification.findings, ctl, database->name, report, error) &&
           !findings_have_faults(verification.findings);
}

static int run_verify(struct ctl *ctl) {
    if (!history_options_valid(ctl))
        return EX_USAGE;
    if (ctl_count_option(ctl, "limit", EVENTS_LISTED, MOST_EVENTS_LISTED) == 0)
        return ctl_usage_error("--limit takes a number from 1 to %d", MOST_EVENTS_LISTED);
    return ctl_each_database(ctl, verify_database);
}

const struct command verify_command = {
    .name = "verify",
    .summary = "compare the table's published events with what is in Kafka",
    .options =
        (const struct command_option[]){
            {"since", "WHEN", "from this time, or this long ago; 1h by default"},
            {"until", "WHEN", "up to this time"},
            {"limit", "N", "list this many events of each kind"},
            {0},
        },
    .run = run_verify,
};
