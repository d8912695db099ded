/* holds.h: the rows of outboxd.holds: aggregates that are left out of every read, because Kafka does not take
 * their oldest event. The rest of their events take no memory. */
#pragma once

#include "relay/open_outbox.h"

struct holds;

struct holds *holds_new(struct open_outbox *outbox);
void holds_free(struct holds *holds);

/* Holds the aggregates of some stuck lanes, and ends those lanes and their events. None of the events may be
 * of ORIGIN_STREAM. */
bool holds_place(struct holds *holds, struct lane *const *lanes, size_t count, struct error *error);

/* Counts the holds if that is due, and keeps the fault up to date. */
bool holds_count(struct holds *holds, struct error *error);
int64_t holds_counted(const struct holds *holds);

/* A hold whose event is to be tried again. */
struct due_hold {
    int64_t key;
    int64_t seq;
    size_t size;
    enum origin origin;
    uint32_t xmin;
    bool asked; /* by the operator */
};

/* Returns how many there are, in the order of their turn, or -1. */
int holds_find_due(struct holds *holds, uint64_t shards, struct due_hold *due, size_t most,
                   struct error *error);
bool holds_postpone(struct holds *holds, const struct due_hold *due, size_t count, struct error *error);

/* Brings one hold of each cause and topic to the front, so that a few never wait behind thousands. */
bool holds_bring_forward(struct holds *holds, uint64_t shards, struct error *error);

/* Notes that a hold has no reason left. If `healed`, Kafka has taken its event, and the holds that have the
 * same cause and topic go too. */
void holds_lift(struct holds *holds, int64_t key, bool healed);

/* Removes what was lifted, and makes all readers start again from the oldest pending event. */
bool holds_release(struct holds *holds, uint64_t shards, struct error *error);
