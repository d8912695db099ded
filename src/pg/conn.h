/* conn.h: a PostgreSQL connection with a deadline on everything. One thread at a time.
 *
 * Statements run under fixed settings, whatever the role or the database says: UTF-8, ISO dates in UTC,
 * search_path = pg_catalog, public, and row_security off. That holds through a pooler in transaction mode
 * too, where each call below is a transaction that carries the settings with it. */
#pragma once

#include "base/error.h"
#include "pg/values.h"
#include "settings/secret.h"

#include <libpq-fe.h>
#include <poll.h>
#include <stdint.h>

struct pg_conn;

enum pg_purpose {
    PG_RELAY,       /* plans stay on indexes, and statements and lock waits are short */
    PG_ADMIN,       /* the planner's defaults, and no time limit but `silence_ms` */
    PG_REPLICATION, /* only pg_command(), then COPY through pg_raw(); text is in the server's encoding */
};

struct pg_target {
    const char *conninfo;
    const struct secret *password; /* may be NULL */
    const char *user;              /* overrides the conninfo's; may be NULL */
    const char *application_name;
    enum pg_purpose purpose;
    int64_t silence_ms; /* how long the server may say nothing; 0 for no limit */
};

/* Refuses a server that is read-only. Errors never repeat the conninfo. */
struct pg_conn *pg_connect(const struct pg_target *target, struct error *error);
void pg_close(struct pg_conn *conn);
DEFINE_AUTO(struct pg_conn *, pg_close)

/* For libpq's accessors and PQgetCancel(), not for queries. */
PGconn *pg_raw(struct pg_conn *conn);

/* False through a pooler, where the backend changes between transactions. */
bool pg_is_direct(const struct pg_conn *conn);

/* After a failure: true if the connection is of no more use. */
bool pg_is_broken(const struct pg_conn *conn);

/* One statement with text parameters, of which any may be NULL. Inside pg_begin() it joins that
 * transaction. Fails with ERROR_DATABASE_QUERY and the SQLSTATE, or with ERROR_DATABASE_CONNECTION. */
#define pg_query(conn, error, sql, ...)                                                                      \
    pg_run((conn), &(struct pg_statement){(sql), PG_TEXT_VALUES(__VA_ARGS__)}, (error))

/* The same, for a statement whose result does not matter. */
#define pg_execute(...) pg_discard(pg_query(__VA_ARGS__))

/* Several statements without parameters, sent as they are: for scripts, and for commands that refuse to
 * run in a transaction. Through a pooler, the settings apply only inside pg_begin(). Returns the last
 * result. */
PGresult *pg_command(struct pg_conn *conn, struct error *error, const char *sql);

bool pg_begin(struct pg_conn *conn, struct error *error);
bool pg_commit(struct pg_conn *conn, struct error *error);
void pg_rollback(struct pg_conn *conn);

/* The general form. */
struct pg_statement {
    const char *sql;
    int count;
    const char *const *values;
    const int *sizes; /* NULL, or for each value: its size if it is binary, else 0 */
    bool binary_result;
    bool often; /* worth preparing: runs many times, and its plan suits all values */
};

#define PG_TEXT_VALUES(...)                                                                                  \
    .count = (int)(sizeof((const char *[]){NULL, __VA_ARGS__}) / sizeof(char *)) - 1,                        \
    .values = (const char *[]){NULL, __VA_ARGS__} + 1

PGresult *pg_run(struct pg_conn *conn, const struct pg_statement *statement, struct error *error);

/* pg_run() in two steps, for several statements in one round trip and one transaction. */
enum {
    PG_MOST_STATEMENTS = 4
};
enum pg_progress {
    PG_WAITING,
    PG_DONE,
    PG_FAILED
};

void pg_send(struct pg_conn *conn, const struct pg_statement *statements, size_t count);

/* Never waits. With PG_DONE, the caller owns one result for each statement. */
enum pg_progress pg_collect(struct pg_conn *conn, PGresult **results, struct error *error);
bool pg_await(struct pg_conn *conn, PGresult **results, struct error *error);

/* What to wait for before the next pg_collect(). */
struct pollfd pg_pollfd(const struct pg_conn *conn);

/* Fills `error` from libpq, or from `result` if there is one. Returns false. */
bool pg_fail(struct pg_conn *conn, const PGresult *result, struct error *error);

static inline bool pg_discard(PGresult *result) {
    bool succeeded = result != NULL;

    PQclear(result);
    return succeeded;
}
