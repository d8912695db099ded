/* event.h: one event in memory: its record, and where it must be settled. One allocation; free() ends it. */
#pragma once

#include "kafka/wave.h"
#include "record/shape.h"

enum origin {
    ORIGIN_TABLE,
    ORIGIN_QUEUE, /* outboxd.queue */
    ORIGIN_STREAM,
    ORIGIN_COUNT,
};

/* Why an event cannot even be offered to Kafka. */
struct flaw {
    enum cause cause;
    const char *topic; /* empty if unknown */
    const char *message;
    const char *hint;
};

struct event {
    struct parcel parcel; /* a flawed event's has no topic */
    struct slice id;      /* these three as the row has them */
    struct slice aggregate_type;
    struct slice aggregate_id;
    const struct flaw *flaw;
    const struct slice *kept; /* a streamed event's row or message, in case it must be queued */
    size_t weight;            /* in memory */

    /* The source's to fill in. */
    TAILQ_ENTRY(event) live;
    enum origin origin;
    uint32_t xmin;   /* of its row in the outbox or the queue; in the stream, its transaction */
    int64_t row_seq; /* its place in the outbox, if `has_row` */
    union {
        char tid[6];         /* ORIGIN_TABLE */
        int64_t queue_seq;   /* ORIGIN_QUEUE */
        uint64_t resume_lsn; /* ORIGIN_STREAM: a stream that starts here brings it again */
    };
    int64_t born_usec; /* by clock_usec(); 0 if unknown */
    int64_t hold;      /* the key of the hold that it is a probe for */
    bool is_probe;
    bool is_message;
    bool unsifted; /* streamed, and not yet known to meet the config's `pending` */
    bool has_row;
    bool row_expected; /* nobody but the application can have removed that row */
};

/* What an event is made from. Everything is copied. */
struct draft {
    const struct shape *shape;
    const struct slice *row;
    const struct slice *names; /* the same, for the id and the aggregate, if `row` will not do */
    struct record record;
    enum cause cause;
    const struct error *error; /* if there is a cause */
    const struct slice *kept;
    size_t kept_count;
};

struct event *event_new(const struct draft *draft);

/* Tells a streamed or queued event where its row is, from the printed value of the order column. */
void event_set_row(struct event *event, struct slice seq);

/* Its place in the outbox or the queue, whichever it was read from. */
static inline int64_t event_seq(const struct event *event) {
    return event->origin == ORIGIN_QUEUE ? event->queue_seq : event->row_seq;
}

/* Events in order. Starts zeroed. An event is in one such list at a time. */
struct events {
    struct event *first;
    struct event *last;
    size_t count;
    size_t weight;
};

static inline struct event *event_next(const struct event *event) {
    return (struct event *)event->parcel.next;
}

void events_push(struct events *events, struct event *event);
struct event *events_pop(struct events *events); /* NULL if there is none */
void events_free(struct events *events);
