/* sweep.h: looks below the scan's floor for rows that somebody has made pending by hand, a stretch at a time,
 * and starts the scan again if there is one. */
#pragma once

#include "source/scan.h"

struct sweep;

struct sweep *sweep_new(struct open_outbox *outbox, const struct store *store);
void sweep_free(struct sweep *sweep);

/* Does nothing until the next stretch is due. */
bool sweep_work(struct sweep *sweep, struct scan *scan, uint64_t shards, struct error *error);
