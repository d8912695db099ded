/* history.h: the published events that a table still has, as `replay` and `verify` read them. */
#pragma once

#include "ctl/outbox.h"
#include "record/router.h"

/* Times are in microseconds since 1970. */
#define SINCE_EVER INT64_MIN
#define POSTGRES_EPOCH_USEC INT64_C(946684800000000)

/* The rank of a row that has no number: it is older than the order column, or there is none. */
#define UNNUMBERED_SQL "'-9223372036854775808'::bigint"

/* Starts zeroed. The pieces of SQL are about a row of the table. */
struct history {
    struct outbox outbox;
    struct router *router;
    char *unskipped_sql;
    char *published_sql; /* leaves out skipped and queued events */
    char *time_sql;      /* when it was published, or failing that created; NULL if the table cannot tell */
    char *rank_sql;      /* its place in its aggregate's order, as a bigint */
    int64_t now_usec;    /* by the database's clock */
    int64_t kept_since_usec; /* older rows may have been deleted; SINCE_EVER if none is */
    int64_t since_usec;      /* or SINCE_EVER */
    int64_t until_usec;      /* or NEVER; not included */
};

/* Says what is wrong, if --since or --until looks like neither a duration nor a date. */
bool history_options_valid(const struct ctl *ctl);

/* Takes the range from --since and --until. */
bool history_open(struct history *history, const struct ctl *ctl, const struct database_settings *database,
                  struct error *error);
void history_close_at(struct history *history);

/* Adds " AND ..." for each end that is set. */
void history_add_range(struct text *sql, const char *time_sql, int64_t since_usec, int64_t until_usec);

/* Runs a query with binary results, and visits each row as it arrives. After a failure the connection is of
 * no more use. */
typedef bool history_visitor(const PGresult *row, void *context, struct error *error);
bool history_stream(const struct history *history, const char *sql, history_visitor *visit, void *context,
                    struct error *error);

/* Whether a record or an aggregate's name is made of this column. */
bool history_reads(const struct history *history, size_t column);

/* Of a timestamptz field; SINCE_EVER for NULL. */
int64_t history_time(const PGresult *result, int field);

/* The value of a record's `id` header. */
struct slice record_id(const struct record *record);

/* As in 2027-01-04T22:41:54.000000Z, alive until the end of the enclosing block. */
#define TIME_TEXT(usec) print_time((char[40]){0}, (usec))
const char *print_time(char buffer[static 40], int64_t usec);
