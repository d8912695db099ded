/* probes.h: tries held events again, a few at a time, so that a hold heals by itself and a great many cost
 * little. A probe is the held event alone; if Kafka takes it, its hold is lifted. */
#pragma once

#include "relay/holds.h"
#include "source/store.h"

/* Starts zeroed but for the first three. */
struct probes {
    struct open_outbox *outbox;
    struct holds *holds;
    struct store **stores; /* by origin; NULL where the source has none */
    int64_t due_ms;
    int64_t forward_due_ms;
};

/* Call it by `due_ms` while there are holds. */
bool probes_work(struct probes *probes, uint64_t shards, struct error *error);
