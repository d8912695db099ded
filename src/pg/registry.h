/* registry.h: what `outboxctl init` has recorded about a table in outboxd's schema. */
#pragma once

#include "pg/table.h"

/* The version that sql/schema.sql installs. */
#define SCHEMA_VERSION 1

struct registration {
    bool has_schema;
    bool recorded; /* the rest is valid only if so */
    int64_t id;
    int64_t first_seq;
    bool keeps;
    /* Rows were skipped, but the numbers have started again since, and first_seq may hide new events. */
    bool skip_in_doubt;
};

/* Refuses a schema of a newer version. Forgets a skip that has no rows left to protect once the table's
 * sequence is not the one that numbered them. */
bool registry_read(struct pg_conn *conn, const struct table *table, struct registration *registration,
                   struct error *error);

/* SQL that tells one row from the rows that might later take its number. */
char *registry_witness_sql(const struct table *table);

/* The condition on outboxd.tables that finds the table's record. */
char *registry_row_sql(const struct table *table);
