/* snapshot.h: which transactions had ended at some moment, from a printed pg_snapshot. Transaction ids are
 * compared in 32 bits, so they must be within two billion of the snapshot's. No I/O. */
#pragma once

#include "base/text.h"

#include <stdint.h>

/* Starts zeroed. */
struct snapshot {
    uint32_t xmin; /* all before it had ended */
    uint32_t xmax; /* none from it on had */
    uint32_t *running;
    size_t running_count;
};

void snapshot_parse(struct snapshot *snapshot, const char *printed);
void snapshot_free(struct snapshot *snapshot);
#define snapshot_free_at snapshot_free

/* Of a top-level transaction. */
bool snapshot_sees_end(const struct snapshot *snapshot, uint32_t xid);

static inline bool xid_precedes(uint32_t a, uint32_t b) {
    return (int32_t)(a - b) < 0;
}
