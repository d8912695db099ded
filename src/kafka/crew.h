/* crew.h: the threads that talk to Kafka: the cluster's, and the workers. */
#pragma once

#include "kafka/cluster.h"
#include "kafka/wave.h"

struct crew {
    struct cluster *cluster;
    struct worker **workers;
    struct mailbox **mailboxes; /* one for each worker */
    size_t worker_count;
};

struct crew crew_start(const struct settings *settings);

/* Hands every wave back to its sender, which must still be there. Nobody may post any more. */
void crew_free(struct crew *crew);
