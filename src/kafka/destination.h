/* destination.h: what one worker has learnt about a topic and its partitions, and so how much of a wave
 * may go, through which producer. Reads no clock and opens no socket.
 *
 * A worker has a producer for each gear. Gear 0 makes the largest batches, and each next one batches a
 * quarter of that, for topics that refuse large batches. The last sends every event alone. */
#pragma once

#include "kafka/cluster.h"
#include "kafka/wave.h"

enum {
    GEAR_COUNT = 6,
    GEAR_ALONE = GEAR_COUNT - 1
};

struct partition {
    struct destination *destination;
    int32_t id;
    size_t waves_out;
    int64_t wanted_ms;       /* when a wave last came for it */
    int64_t waiting_ms;      /* since when events have waited for it without progress, or 0 */
    int64_t slow_ms;         /* how long it takes to confirm, if it was once given up too soon; else 0 */
    uint64_t known_producer; /* the broker has confirmed this producer's events, */
    int64_t known_ms;        /* at this time */
};

struct destination {
    char *name;
    struct topic_facts facts; /* these three are the caller's to refresh */
    uint64_t facts_version;
    int64_t facts_ms;

    size_t batch_bytes; /* of gear 0 */
    struct partition **partitions;
    size_t partition_count;
    int gear;
    int64_t gear_until_ms;
    int64_t alone_until_ms; /* while an event that the broker rejects is being singled out */
    int64_t alone_ms;
    bool forbidden;
};

struct destination *destination_new(const char *name, size_t batch_bytes);
void destination_free(void *object);

/* 0 for GEAR_ALONE. */
size_t gear_batch_bytes(size_t batch_bytes, int gear);

/* Finds the wave's partition. Returns the gear to send it in, or -1 with the wave's verdict set. */
int destination_admit(struct destination *destination, struct wave *wave, int64_t now_ms);

/* How many of the admitted wave's events may be in flight together. `producer` is a number that no other
 * producer has had. */
size_t destination_run(const struct wave *wave, int gear, uint64_t producer, int64_t now_ms);

/* Sets the verdict of an admitted wave that has ended, or could not be sent. Returns false if the
 * producer must not be used again. */
bool destination_judge(struct wave *wave, int gear, uint64_t producer, int64_t now_ms);

/* For waves in flight: take note of every one's progress, then ask whether one is not worth waiting for. */
void destination_note_progress(const struct wave *wave);
bool destination_gave_up(const struct wave *wave, int64_t now_ms);

/* An event that was given up has been confirmed after all, this long after it was sent. */
void destination_note_slowness(struct destination *destination, int32_t partition_id, int64_t took_ms);

/* A partition that events have been waiting for too long, or NULL. */
const struct partition *destination_find_stalled(struct destination *destination, int64_t now_ms);

/* True if no wave is out, and none has come for minutes. */
bool destination_is_unused(const struct destination *destination, int64_t now_ms);
