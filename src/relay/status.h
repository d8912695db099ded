/* status.h: how a database's flow is doing, as its reader last saw it. What is wrong is in base/fault.h. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum flow_state {
    FLOW_STARTING, /* the first attempt to connect has not ended */
    FLOW_FAILING,
    FLOW_STANDBY, /* other instances own every shard */
    FLOW_PAUSED,
    FLOW_RELAYING,
    FLOW_STOPPED,
};

const char *flow_state_name(enum flow_state state);

enum {
    LATENCY_BOUNDS = 14
};

/* The upper bound of each bucket but the last. */
extern const int64_t latency_bounds_usec[LATENCY_BOUNDS];

/* These only grow, from the reader's start. */
struct flow_totals {
    uint64_t events; /* confirmed by Kafka */
    uint64_t bytes;
    uint64_t retries; /* events handed to a producer again */
    uint64_t pruned;  /* published rows deleted by `retention` */

    /* From commit to confirmation. Polling cannot see the commit, and counts from created_at. */
    uint64_t latency_counts[LATENCY_BOUNDS + 1]; /* not cumulative */
    uint64_t latency_sum_usec;
};

/* A gauge is -1 while it is unknown. */
struct flow_status {
    enum flow_state state;
    bool connected;
    struct flow_totals totals;
    double events_per_second;
    int64_t pending; /* of the whole table; an estimate when large */
    int64_t oldest_pending_ms;
    int64_t held_aggregates;
    int64_t shards_owned;
    int64_t slot_lag_bytes;
};
