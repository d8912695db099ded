#include "settings/schema.h"

#include "settings/checks.h"

#define DAY_MS (INT64_C(24) * 60 * 60 * 1000)

enum {
    LONGEST_SQL_NAME = 63,
    LONGEST_SOCKET_PATH = 107
};

static const char *const sources[] = {[SOURCE_POLL] = "poll", [SOURCE_WAL] = "wal", NULL};
static const char *const afters[] = {
    [AFTER_MARK] = "mark", [AFTER_DELETE] = "delete", [AFTER_KEEP] = "keep", NULL};
static const char *const formats[] = {[FORMAT_PLAIN] = "plain", [FORMAT_CLOUDEVENTS] = "cloudevents", NULL};

#define COLUMN(role, word)                                                                                   \
    [role] = {word, (role) * sizeof(char *), .type = SETTING_STRING, .may_be_empty = true}
static const struct setting columns[ROLE_COUNT + 1] = {
    COLUMN(ROLE_ID, "id"),
    COLUMN(ROLE_SEQUENCE, "sequence"),
    COLUMN(ROLE_AGGREGATE_TYPE, "aggregate_type"),
    COLUMN(ROLE_AGGREGATE_ID, "aggregate_id"),
    COLUMN(ROLE_EVENT_TYPE, "event_type"),
    COLUMN(ROLE_PAYLOAD, "payload"),
    COLUMN(ROLE_HEADERS, "headers"),
    COLUMN(ROLE_CREATED_AT, "created_at"),
    COLUMN(ROLE_PUBLISHED_AT, "published_at"),
};

#define ROUTE(field) offsetof(struct route_settings, field)
static const struct setting route[] = {
    {"aggregate_type", ROUTE(aggregate_type), .type = SETTING_STRING},
    {"event_type", ROUTE(event_type), .type = SETTING_STRING},
    {"topic", ROUTE(topic), .type = SETTING_STRING, .fallback = "outbox.event.${aggregate_type}",
     .check_string = check_topic},
    {"key", ROUTE(key), .type = SETTING_STRING, .fallback = "${aggregate_id}",
     .check_string = check_template},
    {"value", ROUTE(value), .type = SETTING_STRING, .fallback = "${payload}", .check_string = check_template},
    {"headers", ROUTE(headers), ROUTE(header_count), .type = SETTING_PAIRS, .check_pair = check_header},
    {"format", ROUTE(format), .type = SETTING_CHOICE, .fallback = "plain", .choices = formats},
    {0},
};

#define DATABASE(field) offsetof(struct database_settings, field)
static const struct setting database[] = {
    {"name", DATABASE(name), .type = SETTING_STRING, .example = "\"shop\"", .most = 255,
     .check_string = check_name},
    {"conninfo", DATABASE(conninfo), .type = SETTING_STRING, .example = "\"dbname=shop\"",
     .may_be_empty = true, .check_string = check_conninfo},
    {"password_file", DATABASE(password.file), .type = SETTING_STRING},
    {"password_command", DATABASE(password.command), .type = SETTING_STRINGS},
    {"table", DATABASE(table), .type = SETTING_STRING, .fallback = "outbox"},
    {"source", DATABASE(source), .type = SETTING_CHOICE, .fallback = "poll", .choices = sources},
    {"after_publish", DATABASE(after_publish), .type = SETTING_CHOICE, .fallback = "mark", .choices = afters},
    {"retention", DATABASE(retention_ms), .type = SETTING_DURATION, .least = 1000, .most = 36500 * DAY_MS},
    {"poll_interval", DATABASE(poll_interval_ms), .type = SETTING_DURATION, .fallback = "50ms", .least = 1,
     .most = DAY_MS / 24},
    {"columns", DATABASE(columns), .type = SETTING_GROUP, .members = columns},
    {"pending", DATABASE(pending), .type = SETTING_STRING},
    {"mark", DATABASE(mark), .type = SETTING_STRING},
    {"slot", DATABASE(slot), .type = SETTING_STRING, .most = LONGEST_SQL_NAME, .check_string = check_slot},
    {"publication", DATABASE(publication), .type = SETTING_STRING, .most = LONGEST_SQL_NAME},
    {"message_prefix", DATABASE(message_prefix), .type = SETTING_STRING},
    {"routes", DATABASE(routes), DATABASE(route_count), sizeof(struct route_settings), .type = SETTING_GROUPS,
     .most = 10000, .members = route, .check_group = check_route},
    {0},
};

#define KAFKA(field) offsetof(struct kafka_settings, field)
static const struct setting kafka[] = {
    {"brokers", KAFKA(brokers), .type = SETTING_STRING, .example = "\"localhost:9092\"",
     .check_string = check_brokers},
    {"properties", KAFKA(properties), KAFKA(property_count), .type = SETTING_PAIRS,
     .check_pair = check_property},
    {"password_file", KAFKA(password.file), .type = SETTING_STRING},
    {"password_command", KAFKA(password.command), .type = SETTING_STRINGS},
    {0},
};

static const struct setting metrics[] = {
    {"listen", 0, .type = SETTING_STRING, .check_string = check_listen},
    {0},
};

#define TOP(field) offsetof(struct settings, field)
const struct setting settings_schema[] = {
    {"workers", TOP(workers), .type = SETTING_INTEGER, .fallback = "2", .least = 1, .most = 64},
    {"control_socket", TOP(control_socket), .type = SETTING_STRING, .fallback = "/run/outboxd/control",
     .most = LONGEST_SOCKET_PATH},
    {"metrics", TOP(metrics_listen), .type = SETTING_GROUP, .members = metrics},
    {"kafka", TOP(kafka), .type = SETTING_GROUP, .example = "{ brokers = \"localhost:9092\"; }",
     .members = kafka, .check_group = check_kafka},
    {"databases", TOP(databases), TOP(database_count), sizeof(struct database_settings),
     .type = SETTING_GROUPS, .example = "( { name = \"shop\"; conninfo = \"dbname=shop\"; } )", .most = 1000,
     .members = database, .check_group = check_database},
    {0},
};

const char *role_name(enum role role) {
    return columns[role].name;
}

const char *source_kind_name(enum source_kind source) {
    return sources[source];
}

const char *after_publish_name(enum after_publish after_publish) {
    return afters[after_publish];
}
