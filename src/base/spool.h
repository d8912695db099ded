/* spool.h: data that may not fit in memory. It goes to files without a name in $TMPDIR, or else /var/tmp,
 * which only their owner could read and which vanish with the process. */
#pragma once

#include "base/error.h"

#include <stdio.h>

/* Write with stdio, and ask spool_check() now and then. */
FILE *spool_new(struct error *error);
void spool_free(FILE *spool);
DEFINE_AUTO(FILE *, spool_free)

/* Fails if anything could not be written or read so far. */
bool spool_check(FILE *spool, struct error *error);

/* From writing to reading. */
bool spool_rewind(FILE *spool, struct error *error);

/* Sorts any number of items of one size in about 30 MB. */
struct sorter;

struct sorter *sorter_new(size_t item_size, int (*compare)(const void *a, const void *b),
                          struct error *error);
void sorter_free(struct sorter *sorter);
DEFINE_AUTO(struct sorter *, sorter_free)

bool sorter_add(struct sorter *sorter, const void *item, struct error *error);

/* Visits the items in order, until `visit` fails. Only once. */
bool sorter_drain(struct sorter *sorter, bool (*visit)(const void *item, void *context, struct error *error),
                  void *context, struct error *error);
