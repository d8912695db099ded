/* sender.h: publishes events in their aggregates' order, through the daemon's own lanes and workers. It
 * blocks, and gives up on a Kafka that confirms nothing for long. */
#pragma once

#include "relay/event.h"

struct sender_listener {
    void (*confirmed)(const struct event *event, void *context);
    /* The aggregate's later events are dropped with it. */
    void (*refused)(const struct event *event, const struct error *cause, void *context);
    void *context;
};

struct sender;

/* Fails if Kafka does not answer. */
struct sender *sender_start(const struct settings *settings, struct sender_listener listener,
                            struct error *error);
void sender_free(struct sender *sender);
DEFINE_AUTO(struct sender *, sender_free)

/* Takes the event, and waits if too many are unconfirmed. */
bool sender_add(struct sender *sender, struct event *event, struct error *error);

/* Waits until each event has been confirmed or refused. */
bool sender_flush(struct sender *sender, struct error *error);
