/* store.h: a place where pending events lie in order: the outbox, or outboxd.queue. It words the statement
 * that reads a page of them, and makes events of the answer. Sends nothing itself. */
#pragma once

#include "relay/open_outbox.h"
#include "source/ranges.h"

struct store;

struct store *store_new(struct open_outbox *outbox, enum origin origin);
void store_free(struct store *store);

enum origin store_origin(const struct store *store);

/* A page is the first rows, in order, whose numbers are in some ranges. */
struct page_request {
    const struct ranges *ranges;
    size_t most_rows;
    size_t most_bytes; /* of one row; a larger one comes as its size, and if 0, no value is even looked at */
    uint64_t shards;   /* rows of other shards, and of held aggregates, come as their number; 0 wants all */
};

/* Fills `parameters`, which must outlast the statement. */
struct pg_statement store_statement(const struct store *store, const struct page_request *request,
                                    struct pg_parameters *parameters);

struct page_row {
    int64_t seq;
    uint32_t xmin;
    bool wanted;
    size_t size; /* it is loaded if that is within `most_bytes` */
};

struct page_row store_row(const PGresult *page, int row);

/* Of a row that is loaded, or that is past the limit for any event. */
struct event *store_event(struct store *store, const PGresult *page, int row);

/* From now on this version of the row comes as too large for any event, without being printed. */
void store_condemn(struct store *store, const struct page_row *row);

/* SQL that gives a row if there is one from the number $1 on. The caller frees. */
char *store_peek_sql(const struct store *store);

/* For the outbox: SQL over its rows from $1 to $2, the highest `most_rows` of them, that gives their count,
 * the lowest number, and whether the shards $3 want one. The caller frees. */
char *store_sweep_sql(const struct store *store, size_t most_rows);
