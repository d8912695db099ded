#include "source/relay.h"

#include "kafka/crew.h"
#include "relay/janitor.h"
#include "source/reader.h"

enum {
    /* For the events in memory. librdkafka has a copy of those that are in flight. */
    DATABASE_BUDGET = 6 * 1024 * 1024,
    TOTAL_BUDGET = 24 * 1024 * 1024,
    LEAST_BUDGET = 1024 * 1024,
};

struct served {
    struct flow *flow;
    struct reader *reader;
    struct janitor *janitor;
};

struct relay {
    const struct settings *settings;
    struct crew crew;
    struct served *databases;
};

struct relay *relay_start(const struct settings *settings) {
    struct relay *relay = must_malloc(sizeof *relay);
    size_t share = TOTAL_BUDGET / settings->database_count;

    *relay = (struct relay){
        .settings = settings,
        .crew = crew_start(settings),
        .databases = must_calloc(settings->database_count, sizeof *relay->databases),
    };
    for (size_t i = 0; i < settings->database_count; i++) {
        struct served *served = &relay->databases[i];
        served->flow = flow_new(relay->crew.mailboxes, settings->workers,
                                GREATER(LESSER(share, DATABASE_BUDGET), LEAST_BUDGET));
        served->reader = reader_start(settings, &settings->databases[i], relay->crew.cluster, served->flow);
        served->janitor = janitor_start(&settings->databases[i]);
    }
    return relay;
}

bool relay_attempted(struct relay *relay) {
    struct flow_status status;

    for (size_t i = 0; i < relay->settings->database_count; i++) {
        reader_status(relay->databases[i].reader, &status);
        if (status.state == FLOW_STARTING)
            return false;
    }
    return cluster_attempted(relay->crew.cluster);
}

void relay_status(struct relay *relay, size_t database, struct flow_status *status) {
    reader_status(relay->databases[database].reader, status);
    status->totals.pruned = janitor_pruned(relay->databases[database].janitor);
}

bool relay_kafka_connected(struct relay *relay) {
    return cluster_connected(relay->crew.cluster);
}

void relay_stop(struct relay *relay, int64_t deadline_ms) {
    for (size_t i = 0; i < relay->settings->database_count; i++)
        reader_stop(relay->databases[i].reader, deadline_ms);
}

bool relay_stopped(struct relay *relay) {
    for (size_t i = 0; i < relay->settings->database_count; i++)
        if (!reader_stopped(relay->databases[i].reader))
            return false;
    return true;
}

/* Readers post to the workers, and workers hand back to the flows: so they go in this order. */
void relay_free(struct relay *relay) {
    const struct settings *settings = relay->settings;

    for (size_t i = 0; i < settings->database_count; i++) {
        reader_free(relay->databases[i].reader);
        janitor_free(relay->databases[i].janitor);
    }
    crew_free(&relay->crew);
    for (size_t i = 0; i < settings->database_count; i++)
        flow_free(relay->databases[i].flow);
    free(relay->databases);
    free(relay);
}
