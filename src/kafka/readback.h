/* readback.h: reads what topics hold, and learns what Kafka has removed from them. It joins no consumer
 * group, and creates and writes nothing. It blocks, so it is for outboxctl. */
#pragma once

#include "base/index.h"
#include "base/text.h"
#include "kafka/client.h"

/* What was found in the part that was read. */
struct readback_partition {
    bool trimmed;     /* that part starts the log, and earlier records are gone */
    bool gaps;        /* some of its offsets have no record */
    int64_t first_ms; /* the time of its first record, or NEVER */
};

struct readback_topic {
    char *name;
    int64_t from_ms; /* earlier records need not be read */

    int32_t partition_count; /* 0 if the topic does not exist */
    struct readback_partition *partitions;

    /* If Kafka would not tell its settings, these allow for anything. */
    bool settings_known;
    bool compacts;
    int64_t kept_ms; /* how long a record is safe from retention */
    int64_t tombstones_kept_ms;
};

struct readback_topic *readback_topic_new(const char *name);
void readback_topic_free(void *topic);

/* The value of the record's first header of that name, or NULL. */
struct slice readback_header(const rd_kafka_message_t *message, const char *name);

struct readback_visitor {
    bool (*visit)(const struct readback_topic *topic, const rd_kafka_message_t *record, void *context,
                  struct error *error);
    void *context;
    int64_t offsets_done; /* kept up to date, for showing progress */
    int64_t offset_count;
};

/* Fills in the topics, and visits each partition's records in order, up to its end at the time of the call.
 */
bool readback(const struct kafka_settings *settings, const struct index *topics,
              struct readback_visitor *visitor, struct error *error);
