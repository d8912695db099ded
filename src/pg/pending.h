/* pending.h: which rows of a table are pending, how one is marked, and which index finds them in order.
 * Needs no right on the table, and reads none of its rows. */
#pragma once

#include "pg/table.h"

/* Fills in the pieces of SQL, once the columns are read. Refuses a mark that is sure to leave rows pending.
 */
bool pending_describe(struct pg_conn *conn, const struct database_settings *database, struct table *table,
                      struct error *error);

/* A query of one boolean for each row of `rows`, a FROM item: whether it would be pending once marked. */
char *pending_after_mark_sql(const struct table *table, const char *rows);
