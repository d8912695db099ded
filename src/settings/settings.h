/* settings.h: the config file, checked and with its defaults filled in. Frozen once loaded, so that any
 * thread may read it. */
#pragma once

#include "base/error.h"
#include "settings/secret.h"

#include <stddef.h>
#include <stdint.h>

#define DEFAULT_CONFIG_PATH "/etc/outboxd.conf"

/* What a column of the outbox is for. */
enum role {
    ROLE_ID,
    ROLE_SEQUENCE,
    ROLE_AGGREGATE_TYPE,
    ROLE_AGGREGATE_ID,
    ROLE_EVENT_TYPE,
    ROLE_PAYLOAD,
    ROLE_HEADERS,
    ROLE_CREATED_AT,
    ROLE_PUBLISHED_AT,
    ROLE_COUNT,
};

enum source_kind {
    SOURCE_POLL,
    SOURCE_WAL
};
enum after_publish {
    AFTER_MARK,
    AFTER_DELETE,
    AFTER_KEEP
};
enum record_format {
    FORMAT_PLAIN,
    FORMAT_CLOUDEVENTS
};

struct pair {
    char *name;
    char *value;
};

struct route_settings {
    char *aggregate_type; /* patterns with * and ?; NULL matches anything */
    char *event_type;
    char *topic; /* templates, of valid syntax */
    char *key;
    char *value;
    struct pair *headers;
    size_t header_count;
    enum record_format format;
};

struct database_settings {
    char *name;
    char *conninfo;
    struct secret password;
    char *table; /* as written in SQL */
    enum source_kind source;
    enum after_publish after_publish;
    int64_t retention_ms; /* 0: nothing is deleted */
    int64_t poll_interval_ms;
    char *columns[ROLE_COUNT]; /* NULL: recognised by name */
    char *pending;             /* SQL, or NULL */
    char *mark;
    char *slot; /* NULL: derived, see pg/slot.h */
    char *publication;
    char *message_prefix;          /* NULL: no logical messages */
    struct route_settings *routes; /* at least the default one */
    size_t route_count;
};

struct kafka_settings {
    char *brokers;
    struct pair *properties; /* librdkafka takes them all, and none breaks a promise */
    size_t property_count;
    struct secret password;
};

struct settings {
    size_t workers;
    char *control_socket;
    char *metrics_listen; /* "host:port", or NULL */
    struct kafka_settings kafka;
    struct database_settings *databases;
    size_t database_count;
};

/* Opens no socket and reads no secret. Fails with ERROR_CONFIG and "FILE:LINE: cause". */
struct settings *settings_load(const char *path, struct error *error);
void settings_free(struct settings *settings);
DEFINE_AUTO(struct settings *, settings_free)

/* A whole number and a unit, such as "7d". */
bool duration_parse(const char *value, int64_t *ms);

/* The config file's words. */
const char *role_name(enum role role);
const char *source_kind_name(enum source_kind source);
const char *after_publish_name(enum after_publish after_publish);

/* The last value that the file gives to a Kafka property, or NULL. */
const char *kafka_settings_property(const struct kafka_settings *kafka, const char *name);
