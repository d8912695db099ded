/* wave.h: what crosses between a reader and a worker.
 *
 * A wave offers the oldest unconfirmed events of one aggregate. The worker sends as many as is safe, and
 * hands the wave back with the number that Kafka confirmed, counted from the first. An aggregate has at
 * most one wave out, and its next wave starts at the first event that was not confirmed. */
#pragma once

#include "base/error.h"
#include "record/record.h"

#include <librdkafka/rdkafka.h>
#include <stdint.h>
#include <sys/queue.h>

struct parcel {
    struct record record;
    size_t size;         /* in a Kafka batch, roughly */
    struct parcel *next; /* the worker never reads the last offered one's */
    struct wave *wave;   /* these two are the worker's */
    bool confirmed;
};

/* On the first event that was not confirmed. */
enum verdict {
    VERDICT_GO_ON,
    VERDICT_WAIT,        /* offer it again shortly */
    VERDICT_UNAVAILABLE, /* the same, but its partition has been out for a while, and the cluster has not */
    VERDICT_REFUSED,     /* it will fail until somebody acts */
};

struct wave {
    TAILQ_ENTRY(wave) link;

    /* The offer. */
    struct mailbox *sender;
    struct parcel *first;
    size_t offered;
    uint32_t hash; /* picks the worker, and the partition if the record has no key */
    bool suspect;  /* has been refused before */
    bool waited;   /* has come back with a verdict to wait */

    /* The answer. */
    size_t sent;
    size_t confirmed;
    enum verdict verdict;
    enum cause cause;
    rd_kafka_resp_err_t code;
    int32_t partition_id;

    /* While a producer has it. */
    struct partition *partition;
    struct line *line;
    STAILQ_ENTRY(wave) lined_up;
    size_t unreported;
    int64_t sent_ms;
    int64_t heard_ms; /* its latest confirmation, or 0 */
};

TAILQ_HEAD(waves, wave);

/* What to remember of a wave that came back refused or unavailable. */
struct refusal {
    enum cause cause;
    rd_kafka_resp_err_t code;
    int32_t partition_id;
    bool by_broker;
};

static inline struct refusal wave_refusal(const struct wave *wave) {
    return (struct refusal){wave->cause, wave->code, wave->partition_id, wave->sent > 0};
}

/* The cause and the remedy. */
void refusal_explain(const struct refusal *refusal, const struct parcel *parcel, struct error *error);

/* The same for an event past the relay's own limit. */
void refusal_explain_size(size_t size, size_t limit, struct error *error);

/* Waves on their way to one thread. Locks itself. */
struct mailbox;

struct mailbox *mailbox_new(void);
void mailbox_free(struct mailbox *mailbox);

/* Moves `waves` in, and moves all that are in to the end of `waves`. */
void mailbox_post(struct mailbox *mailbox, struct waves *waves);
void mailbox_take(struct mailbox *mailbox, struct waves *waves);

/* Readable when there is mail. */
int mailbox_bell(const struct mailbox *mailbox);
