#include "kafka/wave.h"

#include "base/thread.h"

#include <pthread.h>
#include <unistd.h>

enum {
    HIGHEST_LIMIT_BYTES = 1000 * 1000 * 1000 /* that librdkafka takes for message.max.bytes */
};

struct mailbox {
    int bell;
    pthread_mutex_t lock;
    struct waves waves;
};

void refusal_explain_size(size_t size, size_t limit, struct error *error) {
    error_set(error, ERROR_EVENT_HELD, "its %zu bytes are past the relay's limit of %zu", size, limit);
    if (size > HIGHEST_LIMIT_BYTES)
        error_hint(error, "No limit can be that high: shrink or delete its row.");
    else
        error_hint(error, "Raise message.max.bytes in kafka.properties, and the topic's max.message.bytes.");
}

void refusal_explain(const struct refusal *refusal, const struct parcel *parcel, struct error *error) {
    const char *topic = parcel->record.topic;

    switch (refusal->cause) {
    case CAUSE_TOO_LARGE:
        error_set(error, ERROR_EVENT_HELD, "its %zu bytes are too large for topic \"%s\"", parcel->size,
                  topic);
        if (refusal->by_broker)
            error_hint(
                error,
                "Raise the topic's max.message.bytes above that (kafka-configs.sh --bootstrap-server BROKER "
                "--alter --topic %s --add-config max.message.bytes=BYTES).",
                topic);
        else
            error_hint(error, "Raise message.max.bytes in kafka.properties, and reload.");
        return;
    case CAUSE_MISSING_TOPIC:
        error_set(error, ERROR_EVENT_HELD, "topic \"%s\" does not exist", topic);
        error_hint(error, "Create the topic, or change the route.");
        return;
    case CAUSE_FORBIDDEN_TOPIC:
        error_set(error, ERROR_EVENT_HELD, "the relay is not authorized to write to topic \"%s\"", topic);
        error_hint(error, "Give the relay's Kafka user an ACL that allows Write on the topic.");
        return;
    case CAUSE_INVALID_TOPIC:
        error_set(error, ERROR_EVENT_HELD, "Kafka refuses \"%s\" as an invalid topic", topic);
        error_hint(error,
                   "Change the route. Kafka takes . and _ for the same character in a new topic's name.");
        return;
    case CAUSE_UNAVAILABLE:
        error_set(error, ERROR_EVENT_HELD, "partition %d of topic \"%s\" is unavailable",
                  refusal->partition_id, topic);
        error_hint(error, "Restore the partition's leader and in-sync replicas.");
        return;
    case CAUSE_REJECTED:
    case CAUSE_MALFORMED:
    case CAUSE_NO_ROUTE:
    case CAUSE_NONE:
        error_set(error, ERROR_EVENT_HELD, "topic \"%s\" rejected it: %s", topic,
                  rd_kafka_err2str(refusal->code));
        error_hint(
            error,
            parcel->record.key.data
                ? "The broker's log has the reason; mend the event or the topic's settings."
                : "A compacted topic needs a key: give the event an aggregate id, or the route a key.");
        return;
    }
}

struct mailbox *mailbox_new(void) {
    struct mailbox *mailbox = must_malloc(sizeof *mailbox);

    *mailbox = (struct mailbox){.bell = bell_new(), .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&mailbox->waves);
    return mailbox;
}

void mailbox_free(struct mailbox *mailbox) {
    if (!mailbox)
        return;
    close(mailbox->bell);
    free(mailbox);
}

void mailbox_post(struct mailbox *mailbox, struct waves *waves) {
    if (TAILQ_EMPTY(waves))
        return;
    pthread_mutex_lock(&mailbox->lock);
    bool was_empty = TAILQ_EMPTY(&mailbox->waves);
    TAILQ_CONCAT(&mailbox->waves, waves, link);
    pthread_mutex_unlock(&mailbox->lock);
    if (was_empty)
        bell_ring(mailbox->bell);
}

void mailbox_take(struct mailbox *mailbox, struct waves *waves) {
    bell_silence(mailbox->bell);
    pthread_mutex_lock(&mailbox->lock);
    TAILQ_CONCAT(waves, &mailbox->waves, link);
    pthread_mutex_unlock(&mailbox->lock);
}

int mailbox_bell(const struct mailbox *mailbox) {
    return mailbox->bell;
}
