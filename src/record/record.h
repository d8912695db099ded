/* record.h: what Kafka is sent for one event, and why it may not take it. */
#pragma once

#include "base/text.h"

struct header {
    struct slice name;
    struct slice value; /* may be NULL */
};

struct record {
    const char *topic;  /* a valid name */
    struct slice key;   /* NULL: any partition */
    struct slice value; /* NULL: a tombstone */
    const struct header *headers;
    size_t header_count;
};

/* Why an aggregate is held. The names are stored in outboxd.holds. */
enum cause {
    CAUSE_NONE,
    CAUSE_NO_ROUTE,
    CAUSE_INVALID_TOPIC,
    CAUSE_MALFORMED, /* headers, text with no UTF-8 form, or a logical message */
    CAUSE_TOO_LARGE,
    CAUSE_REJECTED,
    CAUSE_MISSING_TOPIC,
    CAUSE_FORBIDDEN_TOPIC,
    CAUSE_UNAVAILABLE, /* no fault of the event's: its partition takes nothing for now */
};

const char *cause_name(enum cause cause);
