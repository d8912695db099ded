#include "service/status_line.h"

#include <inttypes.h>

enum {
    MOST_NAMES = 3,
    MOST_FAULTS = 2,
    MESSAGE_BYTES = 300,
    NOTABLE_AGE_MS = 5000,
};

static void add_age(struct text *line, int64_t age_ms) {
    int64_t seconds = age_ms / 1000;

    if (seconds < 120)
        text_format(line, "%" PRId64 " s", seconds);
    else if (seconds / 60 < 120)
        text_format(line, "%" PRId64 " min", seconds / 60);
    else
        text_format(line, "%" PRId64 " h", seconds / 3600);
}

static void add_figures(struct text *line, const struct overview *overview) {
    double rate = 0;
    int64_t pending = 0;
    int64_t oldest_ms = 0;
    int64_t held = 0;
    size_t counted = 0;

    for (size_t i = 0; i < overview->database_count; i++) {
        const struct flow_status *flow = &overview->databases[i].flow;
        rate += GREATER(flow->events_per_second, 0);
        pending += GREATER(flow->pending, 0);
        counted += flow->pending >= 0;
        oldest_ms = GREATER(oldest_ms, flow->oldest_pending_ms);
        held += GREATER(flow->held_aggregates, 0);
    }
    if (overview->database_count > 1)
        text_format(line, "%zu databases, ", overview->database_count);
    text_format(line, "%.*f events/s", rate >= 0.05 && rate < 10 ? 1 : 0, rate);
    if (counted > 0)
        text_format(line, ", %" PRId64 "%s pending", pending, counted < overview->database_count ? "+" : "");
    if (oldest_ms >= NOTABLE_AGE_MS) {
        text_add(line, counted > 0 ? ", the oldest for " : ", an event pending for ");
        add_age(line, oldest_ms);
    }
    if (held > 0)
        text_format(line, ", %" PRId64 " aggregate%s held", held, held == 1 ? "" : "s");
}

static void add_state(struct text *line, const struct overview *overview, enum flow_state state) {
    size_t count = 0;

    for (size_t i = 0; i < overview->database_count; i++) {
        if (overview->databases[i].flow.state != state)
            continue;
        if (++count == 1)
            text_format(line, "; %s", flow_state_name(state));
        if (overview->database_count > 1 && count <= MOST_NAMES)
            text_format(line, "%s %s", count == 1 ? ":" : ",", overview->databases[i].name);
    }
    if (count > MOST_NAMES)
        text_format(line, " and %zu more", count - MOST_NAMES);
}

/* One outage raises the same fault many times over, so each kind is shown once. */
static void add_faults(struct text *line, const struct overview *overview) {
    bool seen[ERROR_KIND_COUNT] = {false};
    size_t shown = 0;

    for (size_t i = 0; i < overview->fault_count && shown < MOST_FAULTS; i++) {
        const struct fault_view *fault = &overview->faults[i];
        if (seen[fault->error.kind])
            continue;
        seen[fault->error.kind] = true;
        text_add(line, "; ");
        if (fault->database)
            text_format(line, "%s: ", fault->database);
        text_add_printable(line, slice_of(fault->error.message), MESSAGE_BYTES);
        if (shown++ == 0 && fault->error.hint[0]) {
            text_add(line, ". ");
            text_add_printable(line, slice_of(fault->error.hint), MESSAGE_BYTES);
            if (line->data[line->size - 1] == '.' && overview->fault_count > 1)
                text_truncate(line, line->size - 1);
        }
    }
    size_t rest = overview->fault_count - shown;
    if (rest > 0)
        text_format(line, "; %zu more fault%s in the journal", rest, rest == 1 ? "" : "s");
}

void status_line_add(struct text *line, const struct overview *overview) {
    add_figures(line, overview);
    add_state(line, overview, FLOW_STARTING);
    add_state(line, overview, FLOW_STANDBY);
    add_state(line, overview, FLOW_PAUSED);
    add_state(line, overview, FLOW_FAILING);
    if (overview->reloads.last_refused)
        text_add(line, "; the last reload was refused");
    add_faults(line, overview);
}
