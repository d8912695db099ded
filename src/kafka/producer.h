/* producer.h: one librdkafka producer, and the waves that it has. One thread at a time.
 *
 * After its first failure a producer is spent: it takes nothing new, since what it would do next could
 * leave a gap, and it gives what it has a moment to finish. */
#pragma once

#include "kafka/client.h"
#include "kafka/wave.h"

struct producer;

/* A `batch_bytes` of 0 sends each event in a batch of its own, so that a refusal is that event's and harms
 * no other; it takes one event of a wave at a time. `bell` rings when there is something to collect. */
struct producer *producer_new(const struct kafka_settings *settings, const struct client_access *access,
                              size_t batch_bytes, int bell, struct error *error);

/* It must have no waves. */
void producer_free(struct producer *producer);

rd_kafka_t *producer_client(struct producer *producer);

/* Lines up at most the first `count` events of the wave for `wave->partition_id`. */
void producer_take(struct producer *producer, struct wave *wave, size_t count);

/* Sends what is lined up, as far as it may go now; call it after taking and after collecting. A wave of which
 * the library takes nothing moves to `ended`, with `code` set. */
void producer_send(struct producer *producer, struct waves *ended);

/* Moves the waves that have ended to `ended`, with `confirmed` and `code` set. */
void producer_collect(struct producer *producer, int64_t now_ms, struct waves *ended);

/* The same for all the others. Nothing may be collected after this. */
void producer_end_waves(struct producer *producer, struct waves *ended);

/* Tells of each event that is confirmed after that. Returns false once no more can be. */
bool producer_overhear(struct producer *producer,
                       void (*tell)(void *context, const char *topic, int32_t partition_id, int64_t took_ms),
                       void *context);

/* Makes it spent. */
void producer_retire(struct producer *producer, int64_t now_ms);
bool producer_is_spent(const struct producer *producer);
bool producer_is_done(const struct producer *producer, int64_t now_ms);
const struct waves *producer_waves(const struct producer *producer);

/* The library's latest complaint, or "". */
const char *producer_complaint(const struct producer *producer);
