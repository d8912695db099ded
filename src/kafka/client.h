/* client.h: librdkafka handles, set up from the config. */
#pragma once

#include "settings/settings.h"

#include <librdkafka/rdkafka.h>

/* What a new handle needs beyond the config. Either string may be NULL. */
struct client_access {
    char *secret;  /* the password or token, as last fetched */
    char *brokers; /* some that were lately seen, in case those in the config are down */
};

void client_access_free(struct client_access *access);
#define client_access_free_at client_access_free

struct property {
    const char *name;
    const char *value;
};

/* `fixed` ends with a NULL name, and overrides the config's properties. Delivery
 * reports and errors arrive as events on the handle's main queue. */
rd_kafka_t *client_new(const struct kafka_settings *settings, const struct client_access *access,
                       const struct property *fixed, struct error *error);
rd_kafka_t *client_new_consumer(const struct kafka_settings *settings, const struct client_access *access,
                                const struct property *fixed, struct error *error);

/* Returns at once: librdkafka may block on a name lookup, so it ends on a thread of its own. Every
 * topic and queue of the handle must be destroyed first. */
void client_free(rd_kafka_t *client);

/* Gives handles that are ending this long to do so, so that a clean exit leaves no thread behind. */
void clients_await(int64_t deadline_ms);

/* For the connections that the handle makes from now on. */
bool client_set_secret(rd_kafka_t *client, const struct kafka_settings *settings, const char *secret,
                       struct error *error);

/* The largest event that is loaded and sent, and the largest batch. */
size_t client_most_event_bytes(const struct kafka_settings *settings);
size_t client_most_batch_bytes(const struct kafka_settings *settings);

/* Java's murmur2 of a key, from 0 to INT32_MAX. */
uint32_t client_hash(const char *key, size_t size);
