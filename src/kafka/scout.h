/* scout.h: asks the cluster whether it is there, and about topics. One thread at a time. */
#pragma once

#include "kafka/client.h"

enum topic_state {
    TOPIC_UNKNOWN,
    TOPIC_READY,
    TOPIC_MISSING,
    TOPIC_FORBIDDEN,
    TOPIC_INVALID
};

struct scout;

/* If `may_create`, asking about a topic creates it, where the brokers and the config allow that. */
struct scout *scout_new(const struct kafka_settings *settings, const struct client_access *access,
                        bool may_create, struct error *error);
void scout_free(struct scout *scout);
DEFINE_AUTO(struct scout *, scout_free)

/* Every survey from now on covers this topic. */
void scout_watch(struct scout *scout, const char *topic);

/* Waits through thread_poll(). The answer lasts until the next call. After a failure the scout is of no
 * more use. */
const struct rd_kafka_metadata *scout_survey(struct scout *scout, int timeout_ms, struct error *error);

/* The handle, until a survey fails. */
rd_kafka_t *scout_client(struct scout *scout);

/* Never TOPIC_UNKNOWN: a topic that is still being created is missing. */
enum topic_state scout_topic_state(const struct rd_kafka_metadata_topic *topic);
