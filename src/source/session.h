/* session.h: one connection to a database: opens the outbox, takes part in the leases, and works a shift
 * whenever it has shards and is not paused. */
#pragma once

#include "base/fault.h"
#include "kafka/cluster.h"
#include "relay/open_outbox.h"

/* What outlasts a connection. The reader's thread only. */
struct post {
    const struct database_settings *database;
    const char *instance_id;
    size_t most_event_bytes;
    struct cluster *cluster;
    struct flow *flow;
    struct fault *fault;
    bool failing;       /* `fault` is raised */
    int64_t silence_ms; /* for the next connection */
    struct flow_status status;
    struct error reopened_for;
};

/* Raises the post's fault. */
void post_fail(struct post *post, const struct error *error);

/* Gives the next connection's statements more time, if there is more to give. A statement that needs longer
 * than it gets would otherwise be tried in vain for ever. */
bool post_be_more_patient(struct post *post);

struct session;

struct session *session_open(struct post *post, struct error *error);
void session_free(struct session *session);
DEFINE_AUTO(struct session *, session_free)

/* Does what is due, brings the post's status up to date, and waits for more, but not long. Fails if the
 * session cannot go on; it raises lesser trouble itself. */
bool session_step(struct session *session, struct error *error);

/* Asks it to settle what is in flight, and to leave its shards to others, by the deadline. */
void session_stop(struct session *session, int64_t deadline_ms);

/* After that, or because the table has changed and must be opened anew. */
bool session_is_over(const struct session *session);
