#include "relay/flow.h"

#include "base/clock.h"

struct flow *flow_new(struct mailbox *const *workers, size_t worker_count, size_t budget) {
    struct flow *flow = must_malloc(sizeof *flow);

    *flow = (struct flow){.lanes = lanes_new(workers, worker_count), .budget = budget};
    flow_abandon(flow);
    return flow;
}

void flow_free(struct flow *flow) {
    if (flow)
        lanes_free(flow->lanes);
    free(flow);
}

bool flow_has_room(const struct flow *flow) {
    return flow->weight + lanes_abandoned_weight(flow->lanes) + flow_chunk(flow) <= flow->budget;
}

void flow_enter(struct flow *flow, struct event *event) {
    TAILQ_INSERT_TAIL(&flow->live[event->origin], event, live);
    flow->weight += event->weight;
}

static void leave(struct flow *flow, struct event *event) {
    TAILQ_REMOVE(&flow->live[event->origin], event, live);
    flow->weight -= event->weight;
}

void flow_end(struct flow *flow, struct event *event) {
    leave(flow, event);
    free(event);
}

void flow_move_to_queue(struct flow *flow, struct event *event, int64_t queue_seq, uint32_t xmin) {
    leave(flow, event);
    event->origin = ORIGIN_QUEUE;
    event->queue_seq = queue_seq;
    event->xmin = xmin;
    flow_enter(flow, event);
}

int64_t flow_lowest_row_seq(const struct flow *flow) {
    const struct event *event = NULL;
    int64_t lowest = INT64_MAX;

    for (size_t origin = 0; origin < ORIGIN_COUNT; origin++)
        TAILQ_FOREACH (event, &flow->live[origin], live)
            if (event->has_row)
                lowest = LESSER(lowest, event->row_seq);
    return lowest;
}

static void count_latency(struct flow_totals *totals, int64_t latency_usec) {
    size_t bucket = 0;

    while (bucket < LATENCY_BOUNDS && latency_usec > latency_bounds_usec[bucket])
        bucket++;
    totals->latency_counts[bucket]++;
    totals->latency_sum_usec += (uint64_t)GREATER(latency_usec, 0);
}

void flow_collect(struct flow *flow, struct events *confirmed) {
    int64_t now_usec = clock_usec();

    flow->totals.retries += lanes_collect(flow->lanes, now_usec / 1000, confirmed);
    flow->totals.events += confirmed->count;
    for (const struct event *event = confirmed->first; event; event = event_next(event)) {
        flow->totals.bytes += event->parcel.record.key.size + event->parcel.record.value.size;
        if (event->born_usec)
            count_latency(&flow->totals, now_usec - event->born_usec);
    }
}

void flow_abandon(struct flow *flow) {
    lanes_abandon(flow->lanes);
    flow->weight = 0;
    for (size_t i = 0; i < ORIGIN_COUNT; i++)
        TAILQ_INIT(&flow->live[i]);
}
