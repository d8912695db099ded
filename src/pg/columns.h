/* columns.h: reads a table's columns, and decides which of them plays each role. */
#pragma once

#include "pg/table.h"

/* What `init` calls the order column that it adds, where "seq" is taken. */
#define SPARE_ORDER_COLUMN "outboxd_seq"

/* Fills in the shape's columns and roles, and `sequence_oid`. */
bool columns_read(struct pg_conn *conn, const struct database_settings *database, struct table *table,
                  struct error *error);

/* The column of exactly this name, or NO_COLUMN. */
size_t column_named(const struct shape *shape, const char *name);

/* Whether two names are the same but for letter case and underscores. */
bool column_names_match(const char *a, const char *b);

/* NULL if no column plays the role. */
static inline const struct column *table_column(const struct table *table, enum role role) {
    return table->shape.roles[role] == NO_COLUMN ? NULL : &table->shape.columns[table->shape.roles[role]];
}

/* The quoted name of the column in a role that is known to be filled. */
static inline const char *table_quoted(const struct table *table, enum role role) {
    return table->shape.columns[table->shape.roles[role]].quoted;
}
