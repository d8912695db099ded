/* source.h: where events come from: polling the table, or tailing the WAL. Either puts each pending event
 * into the lanes once, after every earlier one of its aggregate, and leaves out the aggregates that are held.
 */
#pragma once

#include "source/store.h"

struct source;

/* What a source is asked for. */
struct demand {
    uint64_t shards;
    bool has_room; /* for another chunk */
    bool ending;   /* only what it takes to end without duplicates */
};

/* What it waits for before it can do more. */
struct wake {
    int64_t due_usec;
    struct pollfd descriptor;
};

struct source_methods {
    /* Reads what is due, and does its chores. After a failure it may be called again, unless it is `broken`.
     */
    bool (*work)(struct source *source, const struct demand *demand, struct error *error);
    struct wake (*wake)(const struct source *source, const struct demand *demand);

    /* Whether ending now would repeat events that more work would spare. */
    bool (*has_loose_ends)(const struct source *source);

    /* Once no more is published or settled: leaves things so that the next source goes on from here. */
    bool (*finish)(struct source *source, struct error *error);

    /* No row below this number is still to be read, as far as it knows. */
    int64_t (*floor)(const struct source *source);

    void (*free)(struct source *source);
};

struct source {
    const struct source_methods *methods;
    struct store *stores[ORIGIN_STREAM]; /* that it reads, by origin; may be NULL */
    bool proven;                         /* it works, as far as can be told */
    bool broken;
    bool row_missed;        /* told to it: the application has deleted a pending row */
    int64_t slot_lag_bytes; /* -1 without a slot */
};

struct source *poll_open(struct open_outbox *outbox, struct error *error);
struct source *wal_open(struct open_outbox *outbox, struct error *error);
