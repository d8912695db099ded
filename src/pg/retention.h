/* retention.h: the index that finds published rows by their age. Only `retention` needs it. */
#pragma once

#include "pg/table.h"

/* Its definition, from the opening parenthesis on. The caller frees. */
char *retention_index_sql(const struct table *table);

/* Fails with ERROR_NEEDS_INIT if the table has no such index. */
bool retention_check(struct pg_conn *conn, const struct database_settings *database,
                     const struct table *table, struct error *error);
