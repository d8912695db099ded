/* table.h: what the outbox table looks like, and the pieces of SQL that follow from it. Frozen once read.
 * The pieces name columns without a qualifier. */
#pragma once

#include "pg/conn.h"
#include "record/shape.h"

struct table {
    uint32_t oid;
    char *schema_name;
    char *table_name;
    char *qualified; /* quoted, for SQL */
    bool partitioned;
    char *time_zone;    /* the database's own, in which applications write `timestamp` columns */
    struct shape shape; /* ROLE_SEQUENCE only if its definition makes it an order */

    uint32_t sequence_oid; /* the sequence that fills the order column, or 0 */
    char *order_sql;       /* the order column as its index spells it, or NULL */
    bool order_indexed;    /* a valid index serves `WHERE pending_sql ORDER BY order_sql` */
    char *pending_sql;     /* in parentheses; (true) where every row is pending */
    char *mark_sql;        /* the assignments that mark a row, or NULL */
    char *marked_columns;  /* the columns that they set: quoted, with commas between; or NULL */
    char *published_sql;   /* in parentheses: the row is as a mark leaves it; NULL unless rows are marked */
    bool marks_time;       /* the mark sets ROLE_PUBLISHED_AT */
    char *created_sql;     /* a timestamptz, or NULL */

    /* From outboxd.tables; table_open() only. */
    int64_t id;
    int64_t first_seq; /* rows before it were there before outboxd, and are left alone */
};

/* Resolves the name and no more. If there is no such table, its `oid` is 0. */
struct table *table_find(struct pg_conn *conn, const struct database_settings *database, struct error *error);

/* Reads the catalog. Fails with ERROR_NEEDS_INIT if there is no such table, and with ERROR_TABLE, the
 * column's name and the fix if it cannot work. What `init` would add may be missing. */
struct table *table_describe(struct pg_conn *conn, const struct database_settings *database,
                             struct error *error);

/* The same, for a table that is ready to be relayed with these settings: else ERROR_NEEDS_INIT, with
 * the command to run. */
struct table *table_open(struct pg_conn *conn, const struct database_settings *database, struct error *error);

/* Makes the error, whose message is set, one that `init` with these options mends. Returns false. */
bool table_needs_init(const struct database_settings *database, const char *options, struct error *error);

void table_free(struct table *table);
DEFINE_AUTO(struct table *, table_free)
