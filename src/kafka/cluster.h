/* cluster.h: what all workers know of Kafka: whether it answers, its topics, and the secret that logs in.
 * A thread of its own keeps that fresh, so no call waits on a server. Locks itself. */
#pragma once

#include "kafka/scout.h"

struct topic_facts {
    enum topic_state state;
    int32_t partition_count;
    bool *leaderless; /* for each partition */
};

struct cluster;

struct cluster *cluster_start(const struct kafka_settings *settings);
void cluster_free(struct cluster *cluster);

bool cluster_attempted(struct cluster *cluster);
bool cluster_connected(struct cluster *cluster);

/* Whether the cluster has gone on answering for a while since some trouble began: then the trouble is
 * local, and not an outage. */
bool cluster_outlived(struct cluster *cluster, int64_t trouble_ms);

/* Changes whenever a topic's facts do. */
uint64_t cluster_topics_version(struct cluster *cluster);

/* Replaces `facts`, which starts zeroed; the caller frees `leaderless`. A new name is TOPIC_UNKNOWN until
 * the cluster has answered. Ask at least every few seconds while the topic is in use. */
void cluster_topic(struct cluster *cluster, const char *name, struct topic_facts *facts);

/* Keeps the topic's fault raised for another second or two. */
void cluster_topic_unavailable(struct cluster *cluster, const char *name, const struct error *error);

/* Changes whenever the secret is fetched; 0 until a handle can be made. */
uint64_t cluster_access_version(struct cluster *cluster);
void cluster_access(struct cluster *cluster, struct client_access *access);
