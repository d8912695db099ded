/* survey.h: what a database says of its flow, in a few queries whose cost does not grow with the outbox. */
#pragma once

#include "ctl/outbox.h"
#include "pg/backlog.h"
#include "pg/slot.h"

/* The fields of `instances`. */
enum {
    INSTANCE_HOST,
    INSTANCE_PID,
    INSTANCE_VERSION,
    INSTANCE_SOURCE,
    INSTANCE_STATE,
    INSTANCE_RATE,
    INSTANCE_UPTIME_MS,
    INSTANCE_SHARDS,
};

/* The fields of `faults`. */
enum {
    FAULT_KIND,
    FAULT_MESSAGE,
    FAULT_HINT,
    FAULT_AGE_MS,
};

/* Starts zeroed. */
struct survey {
    bool paused;
    int64_t held;
    int64_t events_per_second;
    struct backlog backlog; /* unknown under "keep" */
    PGresult *instances;    /* the live ones */
    PGresult *faults;       /* theirs, each once, oldest first */
    char *slot;             /* the one on record, or NULL */
    struct slot_facts slot_facts;
};

/* The outbox must be open for PG_RELAY. */
bool survey_take(const struct outbox *outbox, struct survey *survey, struct error *error);
void survey_free_at(struct survey *survey);
