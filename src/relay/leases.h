/* leases.h: this instance's place among those that serve a table, and the shards that follow from it.
 *
 * Leases only spare duplicates. Two instances that both believe they own a shard each start at an aggregate's
 * oldest unsettled event, and neither leaves a gap. */
#pragma once

#include "relay/open_outbox.h"

/* What the others, and `outboxctl status`, are told. */
struct presence {
    const char *id; /* the same through reconnects */
    enum flow_state state;
    bool reaches_kafka;
    double events_per_second;
};

struct leases;

struct leases *leases_new(struct open_outbox *outbox);
void leases_free(struct leases *leases);

/* Announces the instance if that is due, brings the guard up to date, and claims free shards up to its share.
 * Call it a few times a second. */
bool leases_tick(struct leases *leases, const struct presence *presence, struct error *error);

/* The shards to work on: those that it owns, but for any beyond its share. */
uint64_t leases_shards(const struct leases *leases);

/* Gives up those beyond its share, once none of their events is in flight. */
bool leases_release_surplus(struct leases *leases, struct error *error);

/* Frees all its shards for the others. */
void leases_leave(struct leases *leases);
