/* overview.h: how the whole daemon is doing at one moment. The status line, the health page and the metrics
 * are all worded from it, and read nothing else. */
#pragma once

#include "base/error.h"
#include "source/relay.h"

struct database_view {
    const char *name; /* the settings' */
    struct flow_status flow;
};

struct fault_view {
    const char *database; /* one of the names above, or NULL if it concerns them all */
    struct error error;
    int64_t age_ms;
};

struct reload_counts {
    uint64_t applied;
    uint64_t refused;
    bool last_refused;
};

struct overview {
    struct database_view *databases;
    size_t database_count;
    struct fault_view *faults; /* oldest first */
    size_t fault_count;
    bool kafka_connected;
    struct reload_counts reloads;
};

/* What must outlast a relay, so that no counter goes backwards at a reload. Starts zeroed. */
struct history {
    struct past_totals *databases;
    size_t database_count;
    struct reload_counts reloads;
};

/* Adds the totals of a relay that has stopped. */
void history_add(struct history *history, const struct settings *settings, struct relay *relay);
void history_free(struct history *history);

struct overview *overview_take(const struct history *history, const struct settings *settings,
                               struct relay *relay);
void overview_free(struct overview *overview);
DEFINE_AUTO(struct overview *, overview_free)
