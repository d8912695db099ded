/* scan.h: reads a store's pending events into the lanes, a chunk at a time, each event once and none before
 * an earlier one of its aggregate. */
#pragma once

#include "source/store.h"

struct scan;

/* Covers the numbers from `first` to `last`. `store` must outlive it. */
struct scan *scan_new(struct open_outbox *outbox, struct store *store, int64_t first, int64_t last);
void scan_free(struct scan *scan);

/* `shards` may grow from one call to the next. Returns how many rows it passed, or -1. */
int scan_read(struct scan *scan, uint64_t shards, struct error *error);

/* The same: far cheaper when there is nothing to read, and a round trip slower when there is. */
int scan_read_if_any(struct scan *scan, uint64_t shards, struct error *error);

/* Whether the last read found all that there was, and the guard has seen no reason to start again. */
bool scan_is_exhausted(const struct scan *scan);

/* No row below this number is still to be read, unless somebody has made one pending by hand. */
int64_t scan_floor(const struct scan *scan);

/* For when somebody has. */
void scan_start_again(struct scan *scan);
