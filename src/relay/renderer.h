/* renderer.h: makes events of a table's rows and of logical messages. It never fails on one: what cannot be
 * published becomes a flawed event. No I/O; one thread at a time. */
#pragma once

#include "relay/event.h"

struct renderer;

/* `database` and `shape` must outlive it. Fails with ERROR_TABLE if the routes do not fit the shape. */
struct renderer *renderer_new(const struct database_settings *database, const struct shape *shape,
                              size_t most_event_bytes, struct error *error);
void renderer_free(struct renderer *renderer);
DEFINE_AUTO(struct renderer *, renderer_free)

/* Whether a row must have this column. The others may be left NULL. */
bool renderer_reads(const struct renderer *renderer, size_t column);

/* A value of a row as people will read and type it, fit to be a text parameter. The caller frees. */
char *renderer_show(struct renderer *renderer, struct slice value);

/* With `keep`, the event also has all that it was made from. */
struct event *render_row(struct renderer *renderer, const struct slice *row, bool keep);
struct event *render_message(struct renderer *renderer, struct slice content, bool keep);

/* Of a row of `size` bytes that is past the limit, and of which only the id and the aggregate are known. */
struct event *render_oversized(struct renderer *renderer, const struct slice *row, size_t size);

/* Of a row that was written before the table had one of the columns that every event needs. */
struct event *render_incomplete(struct renderer *renderer, const struct slice *row, bool keep);

/* A name from the config, or NULL, in the server's encoding. The caller frees. */
char *renderer_encode(struct renderer *renderer, const char *name);
