/* selection.h: the queries that find what `replay` publishes. Their rows come aggregate by aggregate, each in
 * its order. The caller frees each string. No I/O. */
#pragma once

#include "ctl/history.h"

/* The fields of an event. */
enum {
    SELECTED_AGGREGATE,
    SELECTED_RANK,
    SELECTED_TIME, /* these three order the rows that have no number */
    SELECTED_CREATED,
    SELECTED_TID,
    SELECTED_STANDING,
    SELECTED_SKIPPED, /* its seq in outboxd.skipped, or 0 */
    SELECTED_MESSAGE, /* NULL unless it is a logical message */
    SELECTED_COLUMNS, /* and on: the table's */
};

/* SELECTED_STANDING is a sum of these. */
enum {
    STANDING_CHOSEN = 1, /* by the options, and not only as a later event of an aggregate */
    STANDING_PENDING = 2,
    STANDING_UNSEEN = 4, /* newer than its aggregate's `seen` */
};

/* The events that the options choose, and every later published event of their aggregates. */
char *selection_sql(const struct history *history, const struct ctl *ctl);

/* How far an aggregate has been replayed. */
struct frontier {
    int64_t aggregate;
    int64_t sent; /* ranks */
    int64_t seen;
};

/* For each aggregate with events past `sent` that the relay may have published: its key, `sent`, and the rank
 * of the newest. */
char *selection_newest_sql(const struct history *history, const struct frontier *frontiers, size_t count);

/* Those events themselves. */
char *selection_newer_sql(const struct history *history, const struct frontier *frontiers, size_t count);
