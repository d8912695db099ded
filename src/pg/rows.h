/* rows.h: SQL that reads a table's values the way that a row holds them (see record/shape.h), for binary
 * results. The caller frees each string. */
#pragma once

#include "pg/table.h"

/* A timestamp column as a timestamptz. */
char *rows_instant_sql(const struct table *table, const struct column *column);

/* Of type text or bytea, whichever costs less. */
char *rows_value_sql(const struct table *table, size_t index);

/* Always of type bytea; NULL for NO_COLUMN. */
char *rows_bytes_sql(const struct table *table, size_t index);

/* The row's outboxd.aggregate_key(). */
char *rows_key_sql(const struct table *table);

/* The same value from the column_names and column_values of outboxd.queue or outboxd.skipped. */
char *rows_stored_sql(const struct table *table, size_t index);
