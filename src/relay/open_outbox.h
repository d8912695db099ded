/* open_outbox.h: what the parts of one database's reader work with while its connection lasts. The
 * reader's thread only. */
#pragma once

#include "relay/flow.h"
#include "relay/guard.h"
#include "relay/renderer.h"

#define ALL_SHARDS UINT64_MAX

struct open_outbox {
    const struct database_settings *database;
    size_t most_event_bytes;
    struct pg_target target;    /* for more connections like `conn` */
    struct pg_conn *conn;       /* idle between calls */
    struct pg_conn *slot_maker; /* while a lost slot is being replaced */
    struct table *table;
    struct guard *guard;
    struct renderer *renderer;
    struct flow *flow;
};

/* SQL for whether the aggregate with the key `key` is in `shards`, a bigint with a bit for each. */
#define IN_SHARDS_SQL(key, shards) "(" shards " >> (" key " & 63)::int) & 1 = 1"
