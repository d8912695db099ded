/* backlog.h: how many rows are pending, and for how long, at a cost that does not grow with them. */
#pragma once

#include "pg/table.h"

struct backlog {
    int64_t pending;   /* -1 if the table has no order index */
    bool estimated;    /* above 20,000 */
    int64_t oldest_ms; /* of the first row in order; 0 if none is pending, -1 if it does not tell */
};

/* Counts the rows from `lowest_seq` on. The connection must be for PG_RELAY, to keep the plan on the index.
 * Under after_publish = "keep" the answer means nothing. */
bool backlog_read(struct pg_conn *conn, const struct table *table, int64_t lowest_seq,
                  struct backlog *backlog, struct error *error);

/* The same in two steps, for pg_send(): SQL that takes the lowest seq as $1, and its text result. The table
 * needs its order index. */
char *backlog_sql(const struct table *table);
struct backlog backlog_of(const PGresult *result);
