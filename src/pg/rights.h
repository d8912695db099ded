/* rights.h: the least that the relay's role must be allowed to do. */
#pragma once

#include "pg/table.h"

/* Returns a row for each GRANT statement that `role` still needs, for the table and for outboxd's schema.
 * A NULL `role` is the session's. The role and the objects need not exist yet. */
PGresult *rights_missing(struct pg_conn *conn, const char *role, const struct database_settings *database,
                         const struct table *table, struct error *error);

/* Fails with ERROR_TABLE if row-level security would hide rows of the table from `role`. */
bool rights_see_all_rows(struct pg_conn *conn, const char *role, const struct table *table,
                         struct error *error);
