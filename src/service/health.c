#include "service/health.h"

#include <inttypes.h>

enum {
    LASTING_FAULT_MS = 10 * 1000
};

bool health_fault_lasts(const char *kind, int64_t age_ms) {
    static const enum error_kind for_good[] = {ERROR_NEEDS_INIT, ERROR_TABLE, ERROR_SLOT_LOST};

    for (size_t i = 0; i < COUNT_OF(for_good); i++)
        if (strcmp(kind, error_kind_name(for_good[i])) == 0)
            return true;
    return age_ms >= LASTING_FAULT_MS;
}

static void judge_fault(const struct fault_view *fault, struct text *reasons) {
    /* Holds are named with their database's figures. */
    if (fault->error.kind == ERROR_EVENT_HELD ||
        !health_fault_lasts(error_kind_name(fault->error.kind), fault->age_ms))
        return;
    if (fault->database)
        text_format(reasons, "%s: ", fault->database);
    /* The page asks for no password, and a message may name hosts, users and aggregates. */
    text_format(reasons, "%s fault for %" PRId64 " s; run: outboxctl status\n",
                error_kind_name(fault->error.kind), fault->age_ms / 1000);
}

static void judge_database(const struct database_view *database, struct text *reasons) {
    const struct flow_status *flow = &database->flow;

    if (flow->held_aggregates > 0)
        text_format(reasons, "%s: %" PRId64 " aggregate%s held; run: outboxctl held\n", database->name,
                    flow->held_aggregates, flow->held_aggregates == 1 ? "" : "s");
    if (flow->oldest_pending_ms > OVERDUE_EVENT_MS)
        text_format(reasons, "%s: an event has been pending for %" PRId64 " s; run: outboxctl %s\n",
                    database->name, flow->oldest_pending_ms / 1000,
                    flow->state == FLOW_PAUSED ? "resume" : "status");
}

bool health_judge(const struct overview *overview, struct text *reasons) {
    size_t before = reasons->size;

    for (size_t i = 0; i < overview->fault_count; i++)
        judge_fault(&overview->faults[i], reasons);
    for (size_t i = 0; i < overview->database_count; i++)
        judge_database(&overview->databases[i], reasons);
    return reasons->size == before;
}
