#include "relay/status.h"

const int64_t latency_bounds_usec[LATENCY_BOUNDS] = {
    1000,   2500,   5000,    10000,   25000,    50000,    100000,
    250000, 500000, 1000000, 5000000, 15000000, 60000000, 300000000,
};

const char *flow_state_name(enum flow_state state) {
    static const char *const names[] = {
        [FLOW_STARTING] = "starting", [FLOW_FAILING] = "failing",   [FLOW_STANDBY] = "standby",
        [FLOW_PAUSED] = "paused",     [FLOW_RELAYING] = "relaying", [FLOW_STOPPED] = "stopped",
    };

    return names[state];
}
