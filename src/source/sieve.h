/* sieve.h: applies the config's `pending` to streamed inserts, as they were made. */
#pragma once

#include "relay/open_outbox.h"
#include "source/relation.h"

struct sieve;

/* Returns NULL if the config has no `pending`. */
struct sieve *sieve_new(struct open_outbox *outbox);
void sieve_free(struct sieve *sieve);

/* Whether the relation's rows surely have every column that the condition reads. */
bool sieve_fits(const struct sieve *sieve, const struct relation *relation);

/* Ends those of the `unsifted` events that do not meet the condition. One that the server cannot judge stays,
 * since dropping it could lose it. After a failure, call it again. */
bool sieve_sift(struct sieve *sieve, struct events *events, struct error *error);
