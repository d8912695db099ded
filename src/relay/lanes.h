/* lanes.h: keeps each aggregate's events in order on their way through the workers. One thread at a time;
 * reads no clock and knows no database.
 *
 * An aggregate with unconfirmed events has a lane. A lane has at most one wave out, and that starts at its
 * oldest event: this is all that order rests on. */
#pragma once

#include "relay/event.h"

struct lanes;
struct lane;

/* `workers` is the workers' mailboxes. Free those before the lanes, so that every wave is back. */
struct lanes *lanes_new(struct mailbox *const *workers, size_t worker_count);
void lanes_free(struct lanes *lanes);

/* The lanes own the event until it is confirmed or taken out. */
void lanes_add(struct lanes *lanes, struct event *event);

/* The newest event of the same aggregate, or NULL. */
const struct event *lanes_newest(const struct lanes *lanes, const struct event *event);

/* Sends a wave for each lane that is ready. Call it again by lanes_due_ms(). */
void lanes_offer(struct lanes *lanes, int64_t now_ms);
int64_t lanes_due_ms(const struct lanes *lanes);

/* Takes the waves that are back, which the bell tells of. Returns how many events must be sent again. */
size_t lanes_collect(struct lanes *lanes, int64_t now_ms, struct events *confirmed);
int lanes_bell(const struct lanes *lanes);

bool lanes_are_empty(const struct lanes *lanes);
bool lanes_have_waves_out(const struct lanes *lanes);

/* A lane is stuck once its oldest event is flawed or refused. Pass NULL for the first of them. */
struct lane *lanes_next_stuck(const struct lanes *lanes, const struct lane *lane);

/* Makes the lanes that wait for an unavailable partition stuck too. */
void lanes_stop_waiting(struct lanes *lanes);

const struct events *lane_events(const struct lane *lane);

/* Of a stuck lane. Returns the cause; `partition` is -1 unless that is what is unavailable. */
enum cause lane_explain(const struct lane *lane, const char **topic, int32_t *partition, struct error *error);

/* Ends a stuck lane, and hands its events over. */
struct events lanes_take_out(struct lanes *lanes, struct lane *lane);

/* Frees every event. Those of waves that are out last until the wave is back, and weigh this much. */
void lanes_abandon(struct lanes *lanes);
size_t lanes_abandoned_weight(const struct lanes *lanes);
