/* stream.h: what init, check and slot share about a table's slot and publication. */
#pragma once

#include "pg/slot.h"

/* What the config asks for, beside what is there. */
struct stream_plan {
    struct slot_names names;
    struct slot_facts facts; /* of names.slot */
    struct slot_standing standing;
    bool slot_is_ours;  /* it is the recorded one */
    bool slot_is_taken; /* it is recorded for another table */
    bool has_publication;
    bool publication_is_shared; /* it has other tables too */
};

/* `has_schema` says whether outboxd's schema exists yet. */
bool stream_plan_read(struct pg_conn *conn, const struct database_settings *database,
                      const struct table *table, bool has_schema, struct stream_plan *plan,
                      struct error *error);
void stream_plan_free(struct stream_plan *plan);
#define stream_plan_free_at stream_plan_free

/* Fails with ERROR_SLOT unless the server's settings allow a stream, and with `needs_slot` one more slot. */
bool stream_check_server(struct pg_conn *conn, bool needs_slot, struct error *error);

/* Starts the table's stream at the slot. Given a second connection, `maker`, it first makes the slot anew:
 * that waits for open transactions for as long as it takes, and names them. */
bool stream_anchor(struct pg_conn *conn, struct pg_conn *maker, const struct database_settings *database,
                   const struct table *table, const struct slot_names *names, struct error *error);

/* Fails with ERROR_SLOT if nothing limits the WAL that a slot makes the server keep. */
bool stream_check_limit(struct pg_conn *conn, struct error *error);
