/* worker.h: a thread that publishes waves through producers of its own, and hands each back to its sender
 * within a few seconds. It does not know which source an event came from. */
#pragma once

#include "kafka/cluster.h"
#include "kafka/wave.h"

struct worker;

struct worker *worker_start(const struct kafka_settings *settings, struct cluster *cluster, size_t number);

/* Hands back every wave that it still has. */
void worker_free(struct worker *worker);

struct mailbox *worker_mailbox(struct worker *worker);
