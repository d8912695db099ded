/* relay.h: everything that one config sets running: the workers, and a reader for each database.
 * Nothing here waits on a server. */
#pragma once

#include "relay/status.h"
#include "settings/settings.h"

struct relay;

/* `settings` must outlive the relay. */
struct relay *relay_start(const struct settings *settings);

/* True once each server has been tried, with any outcome. */
bool relay_attempted(struct relay *relay);

/* These two may be called from any thread. `database` is an index into the settings. */
void relay_status(struct relay *relay, size_t database, struct flow_status *status);
bool relay_kafka_connected(struct relay *relay);

/* Stops reading, and settles what is in flight; gives up on that at `deadline_ms`. */
void relay_stop(struct relay *relay, int64_t deadline_ms);

/* Poll it after relay_stop(): true within 0.3 s of the deadline, and far sooner if the servers answer. */
bool relay_stopped(struct relay *relay);

/* Takes at most 0.3 s once stopped. */
void relay_free(struct relay *relay);
