/* flow.h: the events that one database has in memory, from being read until they are settled or held, and
 * the budget that bounds them. The reader's thread only. */
#pragma once

#include "relay/lanes.h"
#include "relay/status.h"

TAILQ_HEAD(live_events, event);

struct flow {
    struct lanes *lanes;
    size_t budget; /* in bytes */
    size_t weight;
    struct live_events live[ORIGIN_COUNT]; /* each in the order of reading */
    struct flow_totals totals;
};

/* `workers` as for lanes_new(). */
struct flow *flow_new(struct mailbox *const *workers, size_t worker_count, size_t budget);
void flow_free(struct flow *flow);

/* The flow is read, published and settled in chunks, so that the three overlap. */
static inline size_t flow_chunk(const struct flow *flow) {
    return flow->budget / 4;
}

/* Whether another chunk may be read. */
bool flow_has_room(const struct flow *flow);

/* Every event is entered when it is made, and ended instead of being freed. */
void flow_enter(struct flow *flow, struct event *event);
void flow_end(struct flow *flow, struct event *event);

/* Of a streamed event that has been copied to the queue. */
void flow_move_to_queue(struct flow *flow, struct event *event, int64_t queue_seq, uint32_t xmin);

/* The lowest place in the outbox whose row is still to be settled, or INT64_MAX. */
int64_t flow_lowest_row_seq(const struct flow *flow);

/* lanes_collect(), with the totals kept. */
void flow_collect(struct flow *flow, struct events *confirmed);

/* Forgets every event. Those that are not in the lanes must have been freed. */
void flow_abandon(struct flow *flow);
