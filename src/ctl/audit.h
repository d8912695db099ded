/* audit.h: holds the events that a table calls published against the records that Kafka has, and says what
 * became of each event. Asks no server, and takes the same memory for any number of them. */
#pragma once

#include "base/text.h"
#include "kafka/readback.h"

enum finding {
    /* Faults. */
    FINDING_MISSING,
    FINDING_OUT_OF_ORDER, /* a newer event of its aggregate came first */
    FINDING_NOT_LAST, /* the newest of its key on a compacted topic, but an older one was repeated after it */

    FINDING_DUPLICATED,
    FINDING_MENDED,         /* out of order, but the newer events were sent again after it */
    FINDING_COMMITTED_LATE, /* a higher number came first, and may have committed first */
    FINDING_EXPIRED,
    FINDING_COMPACTED,
    FINDING_BEFORE_INIT, /* missing, but not outboxd's to publish */
    FINDING_COUNT,
};

struct audit_event {
    const struct readback_topic *topic; /* filled in by the time of audit_judge() */
    int64_t aggregate;
    int64_t rank;
    int64_t time_usec; /* both negative if unknown */
    int64_t created_usec;
    int64_t label; /* the caller's own */
    bool tombstone;
    bool before_init;
    bool bystander; /* outside the range: it explains others, and gets no finding */
};

struct audit;

struct audit_terms {
    int64_t now_usec;
    bool times_are_marks; /* an event's time is when it was marked, not when it was created */
    bool in_commit_order; /* the relay goes by that, not by rank */
};

struct audit *audit_new(struct audit_terms terms, struct error *error);
void audit_free(struct audit *audit);
DEFINE_AUTO(struct audit *, audit_free)

bool audit_expect(struct audit *audit, const struct audit_event *event, struct slice id, struct slice key,
                  struct error *error);

struct audit_record {
    const struct readback_topic *topic;
    struct slice id; /* NULL if it is not from this database */
    struct slice key;
    int32_t partition;
    int64_t offset;
    int64_t time_ms;
};

bool audit_see(struct audit *audit, const struct audit_record *record, struct error *error);

/* An event that arrived once and in order is not reported. One may be both duplicated and out of order. */
typedef void audit_reporter(enum finding finding, const struct audit_event *event, void *context);
bool audit_judge(struct audit *audit, audit_reporter *report, void *context, struct error *error);
