#include "kafka/destination.h"

enum {
    STALL_MS = 4000,
    LONGEST_STALL_MS = 60 * 1000,
    SLOW_LINK_BYTES_PER_MS = 200,
    /* A broker forgets a producer whose records have expired, so the proof that it knows one is not
     * trusted for long. */
    KNOWN_MS = 2000,
    UNWANTED_MS = 15 * 1000,
    UNUSED_MS = 60 * 1000,
    GEAR_MS = 60 * 60 * 1000,
    SHORTEST_ALONE_MS = 1000,
    LONGEST_ALONE_MS = 60 * 1000,
    BATCH_OVERHEAD_BYTES = 80,
};

struct destination *destination_new(const char *name, size_t batch_bytes) {
    struct destination *destination = must_malloc(sizeof *destination);

    *destination = (struct destination){.name = must_strdup(name), .batch_bytes = batch_bytes};
    return destination;
}

void destination_free(void *object) {
    struct destination *destination = object;

    if (!destination)
        return;
    for (size_t i = 0; i < destination->partition_count; i++)
        free(destination->partitions[i]);
    free(destination->partitions);
    free(destination->facts.leaderless);
    free(destination->name);
    free(destination);
}

size_t gear_batch_bytes(size_t batch_bytes, int gear) {
    return gear == GEAR_ALONE ? 0 : batch_bytes >> (2 * gear);
}

static int32_t partition_of(const struct destination *destination, const struct parcel *parcel,
                            uint32_t hash) {
    const struct slice *key = &parcel->record.key;

    return (int32_t)((key->data ? client_hash(key->data, key->size) : hash) %
                     (uint32_t)destination->facts.partition_count);
}

static struct partition *find_partition(struct destination *destination, int32_t id) {
    while (destination->partition_count <= (size_t)id) {
        size_t at = destination->partition_count++;
        destination->partitions = must_resize(destination->partitions, at + 1, sizeof(struct partition *));
        destination->partitions[at] = must_malloc(sizeof(struct partition));
        *destination->partitions[at] = (struct partition){.destination = destination, .id = (int32_t)at};
    }
    return destination->partitions[id];
}

/* A new producer makes several requests before its first event. */
static int64_t stall_ms(const struct partition *partition) {
    return LESSER(STALL_MS + 4 * partition->slow_ms, LONGEST_STALL_MS);
}

static bool is_stalled(const struct partition *partition, int64_t now_ms) {
    return partition->waiting_ms && now_ms - partition->waiting_ms >= stall_ms(partition);
}

static bool fits(const struct destination *destination, const struct parcel *parcel, int gear) {
    return parcel->size + BATCH_OVERHEAD_BYTES <= gear_batch_bytes(destination->batch_bytes, gear);
}

static int turn_away(struct wave *wave, enum cause cause) {
    wave->verdict = cause == CAUSE_NONE || cause == CAUSE_UNAVAILABLE ? VERDICT_WAIT : VERDICT_REFUSED;
    wave->cause = cause;
    return -1;
}

int destination_admit(struct destination *destination, struct wave *wave, int64_t now_ms) {
    switch (destination->facts.state) {
    case TOPIC_UNKNOWN:
        return turn_away(wave, CAUSE_NONE);
    case TOPIC_MISSING:
        return turn_away(wave, CAUSE_MISSING_TOPIC);
    case TOPIC_FORBIDDEN:
        return turn_away(wave, CAUSE_FORBIDDEN_TOPIC);
    case TOPIC_INVALID:
        return turn_away(wave, CAUSE_INVALID_TOPIC);
    case TOPIC_READY:
        break;
    }

    wave->partition_id = partition_of(destination, wave->first, wave->hash);
    struct partition *partition = wave->partition = find_partition(destination, wave->partition_id);
    partition->wanted_ms = now_ms;
    if (!partition->waiting_ms)
        partition->waiting_ms = now_ms;

    /* What is given to a producer cannot be taken back, so a stalled partition gets one event at a time.
     * That one must be known to its reader as waiting, or its aggregate would fill the reader's budget. */
    bool stalled = is_stalled(partition, now_ms);
    if (destination->facts.leaderless[partition->id] ||
        (stalled && (partition->waves_out > 0 || !(wave->waited || wave->suspect))))
        return turn_away(wave, CAUSE_UNAVAILABLE);

    partition->waves_out++;
    wave->sent_ms = now_ms;
    int gear = now_ms < destination->gear_until_ms ? destination->gear : 0;
    bool risky = stalled || wave->suspect || destination->forbidden || now_ms < destination->alone_until_ms;
    return risky || !fits(destination, wave->first, gear) ? GEAR_ALONE : gear;
}

size_t destination_run(const struct wave *wave, int gear, uint64_t producer, int64_t now_ms) {
    const struct partition *partition = wave->partition;
    const struct parcel *parcel = wave->first;
    size_t count = 1;

    /* A broker that does not know a producer takes any of its batches first, so a later event could land
     * while an earlier one fails. Once it has confirmed one, it takes the rest only in sequence. */
    if (gear == GEAR_ALONE || partition->known_producer != producer ||
        now_ms - partition->known_ms > KNOWN_MS)
        return 1;

    /* Sequence numbers guard only one partition: an event bound elsewhere waits for the next wave. */
    for (; count < wave->offered; count++) {
        parcel = parcel->next;
        if (!parcel->record.topic || strcmp(parcel->record.topic, partition->destination->name) != 0 ||
            !slice_equal(parcel->record.key, wave->first->record.key) ||
            !fits(partition->destination, parcel, gear))
            break;
    }
    return count;
}

/* CAUSE_NONE for what is the fault of the producer, the cluster or the moment. */
static enum cause blame(rd_kafka_resp_err_t code) {
    static const rd_kafka_resp_err_t blameless[] = {
        RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART,     RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER,
        RD_KAFKA_RESP_ERR_DUPLICATE_SEQUENCE_NUMBER, RD_KAFKA_RESP_ERR_UNKNOWN_PRODUCER_ID,
        RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH,    RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED,
    };

    if (code == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE || code == RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE)
        return CAUSE_TOO_LARGE;
    if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
        return CAUSE_FORBIDDEN_TOPIC;
    for (size_t i = 0; i < COUNT_OF(blameless); i++)
        if (code == blameless[i])
            return CAUSE_NONE;
    return code > RD_KAFKA_RESP_ERR_NO_ERROR || code == RD_KAFKA_RESP_ERR_UNKNOWN ? CAUSE_REJECTED
                                                                                  : CAUSE_NONE;
}

/* A broker refuses a whole batch for its size, or for one record in it, and the library never splits it. */
static void single_out(struct destination *destination, enum cause cause, int gear, int64_t now_ms) {
    if (cause == CAUSE_TOO_LARGE) {
        bool geared = now_ms < destination->gear_until_ms;
        destination->gear = GREATER(geared ? destination->gear : 0, gear + 1);
        destination->gear_until_ms = now_ms + GEAR_MS;
    } else if (cause == CAUSE_REJECTED && now_ms >= destination->alone_until_ms) {
        bool again = now_ms - destination->alone_until_ms < 10 * destination->alone_ms;
        destination->alone_ms =
            again ? LESSER(2 * destination->alone_ms, LONGEST_ALONE_MS) : SHORTEST_ALONE_MS;
        destination->alone_until_ms = now_ms + destination->alone_ms;
    }
}

bool destination_judge(struct wave *wave, int gear, uint64_t producer, int64_t now_ms) {
    struct partition *partition = wave->partition;
    struct destination *destination = partition->destination;
    bool succeeded = wave->sent > 0 && wave->confirmed == wave->sent;
    enum cause cause = succeeded ? CAUSE_NONE : blame(wave->code);

    partition->waves_out--;
    if (wave->confirmed > 0 || cause != CAUSE_NONE)
        partition->waiting_ms = partition->waves_out > 0 ? now_ms : 0;
    if (succeeded) {
        partition->known_producer = producer;
        partition->known_ms = wave->heard_ms;
        partition->slow_ms = LESSER(partition->slow_ms, wave->heard_ms - wave->sent_ms);
        destination->forbidden = false;
        wave->verdict = VERDICT_GO_ON;
        return true;
    }

    destination->forbidden |= cause == CAUSE_FORBIDDEN_TOPIC;
    /* An event is at fault only once it has failed alone. */
    if (cause != CAUSE_NONE && (gear == GEAR_ALONE || wave->sent == 0)) {
        turn_away(wave, cause);
        return true;
    }
    single_out(destination, cause, gear, now_ms);
    turn_away(wave, cause == CAUSE_NONE ? CAUSE_UNAVAILABLE : CAUSE_NONE);
    return wave->sent == 0 && wave->code == RD_KAFKA_RESP_ERR__QUEUE_FULL;
}

void destination_note_progress(const struct wave *wave) {
    wave->partition->waiting_ms = GREATER(wave->partition->waiting_ms, wave->heard_ms);
}

bool destination_gave_up(const struct wave *wave, int64_t now_ms) {
    int64_t patience_ms = stall_ms(wave->partition) + (int64_t)(wave->first->size / SLOW_LINK_BYTES_PER_MS);

    return now_ms - GREATER(wave->partition->waiting_ms, wave->sent_ms) >= patience_ms;
}

void destination_note_slowness(struct destination *destination, int32_t partition_id, int64_t took_ms) {
    find_partition(destination, partition_id)->slow_ms = took_ms;
}

const struct partition *destination_find_stalled(struct destination *destination, int64_t now_ms) {
    const struct partition *stalled = NULL;

    for (size_t i = 0; i < destination->partition_count; i++) {
        struct partition *partition = destination->partitions[i];
        if (partition->waves_out == 0 && now_ms - partition->wanted_ms > UNWANTED_MS)
            partition->waiting_ms = partition->slow_ms = 0;
        if (!stalled && is_stalled(partition, now_ms))
            stalled = partition;
    }
    return stalled;
}

bool destination_is_unused(const struct destination *destination, int64_t now_ms) {
    for (size_t i = 0; i < destination->partition_count; i++)
        if (destination->partitions[i]->waves_out > 0)
            return false;
    return now_ms - destination->facts_ms > (destination->gear > 0 ? GEAR_MS : UNUSED_MS);
}
