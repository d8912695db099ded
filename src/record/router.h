/* router.h: turns a row into its Kafka record, by the database's routes. No I/O; one thread at a time. */
#pragma once

#include "record/record.h"
#include "record/shape.h"

struct router;

/* Both arguments must outlive it. Fails with ERROR_TABLE if a route names a column or a role that the
 * shape lacks; if `lenient`, only the rows that take such a route fail, as CAUSE_MALFORMED. */
struct router *router_new(const struct database_settings *database, const struct shape *shape, bool lenient,
                          struct error *error);
void router_free(struct router *router);
DEFINE_AUTO(struct router *, router_free)

/* Whether router_render() looks at this column. The others may be left NULL. */
bool router_reads(const struct router *router, size_t column);

/* Fills `record`, which points into `row` and the router until the next call, and returns CAUSE_NONE.
 * Otherwise `error` has the cause and the remedy, without the event's id, and `record->topic` is
 * the topic, valid or not, or NULL if it is unknown. */
enum cause router_render(struct router *router, const struct slice *row, struct record *record,
                         struct error *error);
