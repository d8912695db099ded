/* queue.h: outboxd.queue, where streamed events wait behind a hold so that they pin no WAL. */
#pragma once

#include "relay/open_outbox.h"

/* Copies streamed events to the end of the queue, in this order. They become events of ORIGIN_QUEUE. */
bool queue_add(struct open_outbox *outbox, struct event *const *events, size_t count, struct error *error);

/* Sets `held[i]` for each event whose aggregate is held, and brings the guard up to date. */
bool queue_find_held(struct open_outbox *outbox, const struct events *events, bool *held,
                     struct error *error);

/* For polling: empties the queue and lifts its holds, since the outbox has the same events. Fails with
 * ERROR_SLOT_LOST if it lacks one. */
bool queue_leave_to_outbox(struct open_outbox *outbox, struct error *error);
