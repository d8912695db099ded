/* settler.h: marks or deletes the rows of confirmed events, and ends those events.
 *
 * It keeps an event until its row is settled or is known to be gone, however long that takes: one that it
 * let go of would be published again. A row that cannot be settled delays no other. */
#pragma once

#include "relay/open_outbox.h"

struct settler;

struct settler *settler_new(struct open_outbox *outbox);
void settler_free(struct settler *settler); /* and the events that it still has */

void settler_add(struct settler *settler, struct event *event);

/* Call it when the descriptor is ready, and by the due time. In a `hurry` it gathers no batch first. Fails
 * only if the outbox's connection is broken; other trouble is its own fault to raise. */
bool settler_work(struct settler *settler, bool hurry, struct error *error);
struct pollfd settler_pollfd(const struct settler *settler);
int64_t settler_due_ms(const struct settler *settler, bool hurry);

bool settler_is_idle(const struct settler *settler);

/* True once an event with `row_expected` has turned out to have no row. */
bool settler_missed_row(const struct settler *settler);
