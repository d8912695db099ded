/* guard.h: one cheap statement that tells whether what a reader believes still holds. It runs after each
 * read, so that whatever the read could have seen, it sees too. */
#pragma once

#include "pg/snapshot.h"
#include "pg/table.h"

enum guard_depth {
    GUARD_QUICK,    /* what could make a read miss events */
    GUARD_THOROUGH, /* and what could make a statement fail */
    GUARD_DEPTHS,
};

/* As last seen. */
struct guard {
    bool changed;    /* the table, its sequence or the server is not what was opened; never false again */
    int64_t rewinds; /* these three as in outboxd.tables */
    bool paused;
    bool polled;
    bool has_holds;
    bool unflushed; /* some WAL was not on disk yet */
    struct snapshot snapshot;
    int64_t server_usec;       /* the server's time, as a binary timestamptz has it */
    int64_t clock_offset_usec; /* from that to clock_usec() */
    int64_t server_start_usec; /* tells this server from another, and from itself before a restart */

    char *sql[GUARD_DEPTHS];
    char *identity[GUARD_DEPTHS];
};

/* An expression for `server_start_usec`. */
extern const char guard_server_start_sql[];

/* Takes the first look. */
struct guard *guard_new(struct pg_conn *conn, const struct table *table, struct error *error);
void guard_free(struct guard *guard);

struct pg_statement guard_statement(const struct guard *guard, enum guard_depth depth);
void guard_take(struct guard *guard, enum guard_depth depth, const PGresult *result);
