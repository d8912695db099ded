/* shift.h: a spell of relaying, from gaining shards to giving them up: reads through a source, publishes
 * through the lanes, holds what is refused and settles what is confirmed, all overlapping. */
#pragma once

#include "relay/holds.h"
#include "source/source.h"

struct shift;

struct shift *shift_start(struct open_outbox *outbox, struct holds *holds, uint64_t shards,
                          struct error *error);

/* Forgets whatever is not settled: PostgreSQL still has it. */
void shift_free(struct shift *shift);

/* More shards are taken on at once. To give up any, the shift must end. */
uint64_t shift_shards(const struct shift *shift);
void shift_add_shards(struct shift *shift, uint64_t shards);

/* Does what can be done now. After a failure, go on calling it unless the connection is broken. */
bool shift_work(struct shift *shift, bool reaches_kafka, struct error *error);

/* Until there is more to do, or until `deadline_usec`. */
void shift_wait(struct shift *shift, int64_t deadline_usec);

/* Stops reading. The shift is over once all that was sent is settled, and at the latest at the deadline. */
void shift_end(struct shift *shift, int64_t deadline_ms);
bool shift_is_over(const struct shift *shift);

/* Once it is over, and before shift_free(). */
bool shift_finish(struct shift *shift, struct error *error);

const struct source *shift_source(const struct shift *shift);
