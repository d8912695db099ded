#include "kafka/client.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <strings.h>

enum {
    DEFAULT_EVENT_BYTES = 64 * 1024 * 1024,
    DEFAULT_BATCH_BYTES = 250000,
    /* A token's real lifetime is the broker's business. This only has to outlast failed renewals. */
    TOKEN_LIFETIME_S = 3600,
};

/* The config's properties override these. */
static const struct property defaults[] = {
    {"client.id", "outboxd"},
    {"linger.ms", "0"}, /* events arrive in batches already */
    {"socket.nagle.disable", "true"},
    {"socket.keepalive.enable", "true"},
    {"reconnect.backoff.ms", "50"},
    {"reconnect.backoff.max.ms", "1000"},
    {"topic.metadata.refresh.interval.ms", "10000"},
    {"allow.auto.create.topics", "true"},
    {0},
};

static atomic_int ending;

void client_access_free(struct client_access *access) {
    secret_forget(access->secret);
    free(access->brokers);
    *access = (struct client_access){0};
}

static size_t size_property(const struct kafka_settings *settings, const char *name, size_t fallback) {
    const char *value = kafka_settings_property(settings, name);

    return value ? strtoul(value, NULL, 0) : fallback;
}

size_t client_most_event_bytes(const struct kafka_settings *settings) {
    return size_property(settings, "message.max.bytes", DEFAULT_EVENT_BYTES);
}

size_t client_most_batch_bytes(const struct kafka_settings *settings) {
    return size_property(settings, "batch.size", DEFAULT_BATCH_BYTES);
}

uint32_t client_hash(const char *key, size_t size) {
    return (uint32_t)rd_kafka_msg_partitioner_murmur2(NULL, key, size, INT32_MAX, NULL, NULL);
}

static bool uses_token(const struct kafka_settings *settings) {
    const char *mechanism = kafka_settings_property(settings, "sasl.mechanism");

    if (!mechanism)
        mechanism = kafka_settings_property(settings, "sasl.mechanisms");
    return mechanism && strcasecmp(mechanism, "OAUTHBEARER") == 0;
}

/* librdkafka's words for a bad value quote it, and it may be a secret. */
static bool set_property(rd_kafka_conf_t *conf, const char *name, const char *value, struct error *error) {
    return rd_kafka_conf_set(conf, name, value, NULL, 0) == RD_KAFKA_CONF_OK ||
           error_set(error, ERROR_CONFIG, "librdkafka refuses the value of the property \"%s\"", name);
}

static bool set_properties(rd_kafka_conf_t *conf, const struct property *list, struct error *error) {
    for (; list->name; list++)
        if (!set_property(conf, list->name, list->value, error))
            return false;
    return true;
}

static bool configure(rd_kafka_conf_t *conf, const struct kafka_settings *settings,
                      const struct client_access *access, const struct property *fixed, struct error *error) {
    AUTO(free) char *event_bytes = must_format("%zu", client_most_event_bytes(settings));
    AUTO(free)
    char *brokers = must_format("%s,%s", settings->brokers, access->brokers ? access->brokers : "");
    const struct property derived[] = {
        {"bootstrap.servers", brokers}, {"message.max.bytes", event_bytes}, {0}};

    if (!set_properties(conf, defaults, error) || !set_properties(conf, derived, error))
        return false;
    for (size_t i = 0; i < settings->property_count; i++)
        if (!set_property(conf, settings->properties[i].name, settings->properties[i].value, error))
            return false;
    if (access->secret && !uses_token(settings) &&
        !set_property(conf, "sasl.password", access->secret, error))
        return false;
    return set_properties(conf, fixed, error);
}

/* What matters reaches the log as a fault, once; the library repeats itself at every attempt. */
static void log_quietly(const rd_kafka_t *client, int level, const char *facility, const char *message) {
    (void)level;
    log_write(LOG_DEBUG, NULL, "%s: %s: %s", client ? rd_kafka_name(client) : "librdkafka", facility,
              message);
}

static rd_kafka_t *handle_new(rd_kafka_type_t type, const struct kafka_settings *settings,
                              const struct client_access *access, const struct property *fixed,
                              struct error *error) {
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_t *client = NULL;
    char cause[512];

    rd_kafka_conf_set_log_cb(conf, log_quietly);
    rd_kafka_conf_set_events(conf, RD_KAFKA_EVENT_DR | RD_KAFKA_EVENT_ERROR);
    if (configure(conf, settings, access, fixed, error)) {
        client = rd_kafka_new(type, conf, cause, sizeof cause);
        if (!client) {
            error_set(error, ERROR_KAFKA_CONNECTION, "could not set up a Kafka client: %s", cause);
            error_hint(error,
                       "Check kafka.properties, and that the service can read the files that they name.");
        }
    }
    if (!client) {
        rd_kafka_conf_destroy(conf);
        return NULL;
    }
    if (uses_token(settings) && !client_set_secret(client, settings, access->secret, error))
        client_free(TAKE(client));
    return client;
}

rd_kafka_t *client_new(const struct kafka_settings *settings, const struct client_access *access,
                       const struct property *fixed, struct error *error) {
    return handle_new(RD_KAFKA_PRODUCER, settings, access, fixed, error);
}

rd_kafka_t *client_new_consumer(const struct kafka_settings *settings, const struct client_access *access,
                                const struct property *fixed, struct error *error) {
    return handle_new(RD_KAFKA_CONSUMER, settings, access, fixed, error);
}

bool client_set_secret(rd_kafka_t *client, const struct kafka_settings *settings, const char *secret,
                       struct error *error) {
    const char *user = kafka_settings_property(settings, "sasl.username");

    if (!secret)
        return true;
    if (!uses_token(settings)) {
        rd_kafka_error_destroy(rd_kafka_sasl_set_credentials(client, user, secret));
        return true;
    }
    int64_t expiry_ms = ((int64_t)time(NULL) + TOKEN_LIFETIME_S) * 1000;
    char ignored[256];
    if (rd_kafka_oauthbearer_set_token(client, secret, expiry_ms, user ? user : "outboxd", NULL, 0, ignored,
                                       sizeof ignored) == RD_KAFKA_RESP_ERR_NO_ERROR)
        return true;
    error_set(error, ERROR_SECRET, "librdkafka refuses the OAUTHBEARER token");
    return error_hint(error, "The password file or command must give the bare token, and nothing else.");
}

static void destroy(void *client) {
    /* Under a sanitizer or another allocator, the first trim sets up glibc's own, which is not thread-safe.
     */
    static pthread_mutex_t trimming = PTHREAD_MUTEX_INITIALIZER;

    rd_kafka_destroy(client);
    /* Every thread that comes and goes may leave its peak in another of the allocator's arenas. */
    pthread_mutex_lock(&trimming);
    malloc_trim(0);
    pthread_mutex_unlock(&trimming);
    ending--;
}

void client_free(rd_kafka_t *client) {
    if (!client)
        return;
    ending++;
    thread_errand(destroy, NULL, client, 0);
}

void clients_await(int64_t deadline_ms) {
    while (ending > 0 && clock_ms() < deadline_ms)
        thread_poll(NULL, 0, clock_usec() + 1000);
}
