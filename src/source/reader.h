/* reader.h: the thread that serves one database, through one session after another, for ever. */
#pragma once

#include "kafka/cluster.h"
#include "relay/flow.h"

struct reader;

/* The arguments must outlive it. */
struct reader *reader_start(const struct settings *settings, const struct database_settings *database,
                            struct cluster *cluster, struct flow *flow);
void reader_free(struct reader *reader);

/* Any thread may call these. */
void reader_status(struct reader *reader, struct flow_status *status);
void reader_stop(struct reader *reader, int64_t deadline_ms);
bool reader_stopped(const struct reader *reader);
