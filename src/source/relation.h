/* relation.h: turns the stream's inserts into rows of the table's shape. The stream describes the table as it
 * was at each insert, which may be before or after it was opened. No I/O. */
#pragma once

#include "pg/pgoutput.h"
#include "relay/renderer.h"

struct relation;

/* Both must outlive it. */
struct relation *relation_new(const struct shape *shape, struct renderer *renderer);
void relation_free(struct relation *relation);

void relation_describe(struct relation *relation, struct pgoutput_list names);

/* Returns the row, which lasts until the next call; or NULL if the values do not fit the description. */
const struct slice *relation_row(struct relation *relation, struct pgoutput_list values);

/* Whether such rows have a column of the shape under its present name, and not just one in its place. */
bool relation_names(const struct relation *relation, size_t column);

/* Whether such rows have the id, the aggregate id and the payload. */
bool relation_is_complete(const struct relation *relation);
