/* settling.h: the statements that settle a batch of events, and what their results mean. No I/O. */
#pragma once

#include "relay/open_outbox.h"

enum way {
    WAY_PLACE, /* by ctid, the cheapest; it misses rows that have moved since they were read */
    WAY_SEQ,   /* through the order index */
    WAY_QUEUE, /* in outboxd.queue */
    WAY_COUNT,
};

enum outcome {
    OUTCOME_NOT_FOUND,
    OUTCOME_LEFT, /* locked, still pending afterwards, or not visible yet */
    OUTCOME_SETTLED,
};

/* NULL for a way that the outbox has no use for. The caller frees. */
char *settling_sql(const struct open_outbox *outbox, enum way way);

/* Sends a pipeline of SETTLING_RESULTS statements. */
enum {
    SETTLING_RESULTS = 2
};
void settling_send(const struct open_outbox *outbox, struct pg_conn *conn, enum way way, const char *sql,
                   const struct events *batch);

/* Returns an `enum outcome` for each event of the batch; by place, none counts as found unless all were
 * settled. The caller frees. */
uint8_t *settling_outcomes(enum way way, PGresult *const *results, const struct events *batch);
