/* slot.h: the replication slot and the publication that stream one table. */
#pragma once

#include "pg/table.h"

struct slot_names {
    char *slot;
    char *publication;
};

/* The config's names; else the recorded ones, if they exist; else ones that no other database or table of
 * the cluster has. */
bool slot_names_choose(struct pg_conn *conn, const struct database_settings *database,
                       const struct table *table, struct slot_names *names, struct error *error);
void slot_names_free(struct slot_names *names);
#define slot_names_free_at slot_names_free

enum slot_state {
    SLOT_MISSING,
    SLOT_INVALID, /* the server has invalidated it */
    SLOT_USABLE,
};

struct slot_facts {
    enum slot_state state;
    int active_pid;         /* of the process that streams it, or 0 */
    uint64_t confirmed_lsn; /* 0 while it is being created */
    int64_t lag_bytes;      /* from confirmed_lsn to the end of the WAL */
};

/* Fails with ERROR_SLOT if the name belongs to a slot of another database, kind or plug-in. */
bool slot_inspect(struct pg_conn *conn, const char *slot, struct slot_facts *facts, struct error *error);

/* Fails with ERROR_SLOT and the remedy unless the publication gives every insert into the table, whole,
 * and under the table's own oid. */
bool slot_check_publication(struct pg_conn *conn, const struct table *table, const char *publication,
                            struct error *error);

/* Fails with ERROR_TABLE if a route or `pending` uses a generated column, which no stream carries. */
bool slot_check_columns(const struct database_settings *database, const struct table *table,
                        struct error *error);

/* Drops the slot if it exists, ending the process that streams it. */
bool slot_drop(struct pg_conn *conn, const char *slot, struct error *error);

/* Starts to create a slot, a failover slot where the server has them. That waits for the transactions that
 * are open, however long, so `maker` is a PG_ADMIN connection that does nothing else until it is done. */
void slot_create(struct pg_conn *maker, const char *slot);

/* With PG_WAITING after `patience_ms`, the error names the transaction in the way. */
enum pg_progress slot_await(struct pg_conn *conn, struct pg_conn *maker, const char *slot,
                            int64_t patience_ms, struct error *error);

/* Makes the table's row of outboxd.streams fit a slot that is new, or was idle while the table was polled:
 * its position is the slot's, and with `catch_up` the rows that are pending now go first. */
bool slot_record(struct pg_conn *conn, const struct table *table, const struct slot_names *names,
                 bool catch_up, struct error *error);

/* A table's row of outboxd.streams, beside what the server says of the slot that it names. */
struct slot_standing {
    bool recorded; /* the rest is valid only if so */
    struct slot_names names;
    struct slot_facts facts;
    uint64_t position;
    const char *loss;  /* NULL if the stream can go on from `position`; else why not, as in "was dropped" */
    const char *doubt; /* NULL if the table has every event that is not yet published; else why it may not */
    char *message_prefix; /* that init has recorded, or NULL */
    bool is_ahead;        /* the loss is only from `position` to where the slot is */
    bool polled;
};

bool slot_read_standing(struct pg_conn *conn, const struct database_settings *database,
                        const struct table *table, struct slot_standing *standing, struct error *error);
void slot_standing_free(struct slot_standing *standing);
#define slot_standing_free_at slot_standing_free

/* Each fails, with the remedy, if the standing rules its source out. Streaming: ERROR_NEEDS_INIT unless
 * `names` and the message prefix are the recorded ones, and ERROR_SLOT_LOST for a loss that the table cannot
 * make good. */
bool slot_allows_streaming(const struct database_settings *database, const struct slot_standing *standing,
                           const struct slot_names *names, struct error *error);
bool slot_allows_polling(const struct database_settings *database, const struct slot_standing *standing,
                         struct error *error);

/* Sets ERROR_NEEDS_INIT, and returns false. */
bool slot_needs_init(const struct database_settings *database, const struct slot_names *names,
                     struct error *error);

/* For polling: fails with ERROR_SLOT_UNUSED while a slot is left behind. */
bool slot_check_unused(const struct database_settings *database, const struct slot_standing *standing,
                       struct error *error);
