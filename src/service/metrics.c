#include "service/metrics.h"

#include "service/health.h"

#include <inttypes.h>

#define FLOW(field) offsetof(struct flow_status, field)

struct figure {
    const char *name;
    size_t offset;
    bool in_ms;
    const char *help;
};

static const struct figure counters[] = {
    {"outboxd_published_events_total", FLOW(totals.events), false, "Events that Kafka confirmed."},
    {"outboxd_published_bytes_total", FLOW(totals.bytes), false, "Size of the events that Kafka confirmed."},
    {"outboxd_retries_total", FLOW(totals.retries), false, "Events handed to a producer again."},
    {"outboxd_pruned_rows_total", FLOW(totals.pruned), false, "Published rows deleted by retention."},
};

static const struct figure gauges[] = {
    {"outboxd_pending_events", FLOW(pending), false, "Events not yet published; an estimate when large."},
    {"outboxd_oldest_pending_age_seconds", FLOW(oldest_pending_ms), true, "Age of the oldest pending event."},
    {"outboxd_held_aggregates", FLOW(held_aggregates), false, "Aggregates that wait behind a refused event."},
    {"outboxd_owned_shards", FLOW(shards_owned), false, "Shards of the table that this instance relays."},
    {"outboxd_slot_lag_bytes", FLOW(slot_lag_bytes), false,
     "WAL that the replication slot has not confirmed."},
};

static void add_heading(struct text *page, const char *name, const char *type, const char *help) {
    text_format(page, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

/* Leaves the braces open. */
static void begin_sample(struct text *page, const char *name, const char *database) {
    text_format(page, "%s{database=\"", name);
    for (const char *at = database; *at; at++) {
        if (strchr("\\\"\n", *at))
            text_add(page, "\\");
        text_add_bytes(page, *at == '\n' ? "n" : at, 1);
    }
    text_add(page, "\"");
}

static void add_flag(struct text *page, const char *name, bool value, const char *help) {
    add_heading(page, name, "gauge", help);
    text_format(page, "%s %d\n", name, value);
}

static void add_figure(struct text *page, const struct overview *overview, const struct figure *figure,
                       const char *type) {
    add_heading(page, figure->name, type, figure->help);
    for (size_t i = 0; i < overview->database_count; i++) {
        int64_t value = 0;

        memcpy(&value, (const char *)&overview->databases[i].flow + figure->offset, sizeof value);
        if (value < 0)
            continue;
        begin_sample(page, figure->name, overview->databases[i].name);
        if (figure->in_ms)
            text_format(page, "} %.3f\n", (double)value / 1e3);
        else
            text_format(page, "} %" PRId64 "\n", value);
    }
}

static void add_latency(struct text *page, const struct overview *overview) {
    add_heading(page, "outboxd_publish_latency_seconds", "histogram",
                "From commit, or from created_at when polling, to Kafka's confirmation.");
    for (size_t i = 0; i < overview->database_count; i++) {
        const struct database_view *database = &overview->databases[i];
        uint64_t count = 0;

        for (size_t bucket = 0; bucket <= LATENCY_BOUNDS; bucket++) {
            count += database->flow.totals.latency_counts[bucket];
            begin_sample(page, "outboxd_publish_latency_seconds_bucket", database->name);
            if (bucket < LATENCY_BOUNDS)
                text_format(page, ",le=\"%g\"", (double)latency_bounds_usec[bucket] / 1e6);
            else
                text_add(page, ",le=\"+Inf\"");
            text_format(page, "} %" PRIu64 "\n", count);
        }
        begin_sample(page, "outboxd_publish_latency_seconds_sum", database->name);
        text_format(page, "} %.6f\n", (double)database->flow.totals.latency_sum_usec / 1e6);
        begin_sample(page, "outboxd_publish_latency_seconds_count", database->name);
        text_format(page, "} %" PRIu64 "\n", count);
    }
}

static void add_states(struct text *page, const struct overview *overview) {
    add_flag(page, "outboxd_kafka_connected", overview->kafka_connected, "1 while Kafka is reachable.");
    add_heading(page, "outboxd_database_connected", "gauge", "1 while connected to the database.");
    for (size_t i = 0; i < overview->database_count; i++) {
        begin_sample(page, "outboxd_database_connected", overview->databases[i].name);
        text_format(page, "} %d\n", overview->databases[i].flow.connected);
    }
    add_heading(page, "outboxd_database_state", "gauge", "1 for the state that the database's flow is in.");
    for (size_t i = 0; i < overview->database_count; i++)
        for (enum flow_state state = FLOW_STARTING; state <= FLOW_STOPPED; state++) {
            begin_sample(page, "outboxd_database_state", overview->databases[i].name);
            text_format(page, ",state=\"%s\"} %d\n", flow_state_name(state),
                        overview->databases[i].flow.state == state);
        }
}

/* A series may appear only once, so the oldest fault of each kind stands for the others. */
static void add_faults_of(struct text *page, const struct overview *overview, const char *database) {
    bool seen[ERROR_KIND_COUNT] = {false};

    for (size_t i = 0; i < overview->fault_count; i++) {
        const struct fault_view *fault = &overview->faults[i];
        if (fault->database != database || seen[fault->error.kind])
            continue;
        seen[fault->error.kind] = true;
        begin_sample(page, "outboxd_fault_age_seconds", database ? database : "");
        text_format(page, ",kind=\"%s\"} %.3f\n", error_kind_name(fault->error.kind),
                    (double)fault->age_ms / 1e3);
    }
}

static void add_health(struct text *page, const struct overview *overview) {
    AUTO(text_free) struct text reasons = {0};

    add_flag(page, "outboxd_healthy", health_judge(overview, &reasons),
             "1 while /healthz finds nothing wrong.");
    add_heading(page, "outboxd_fault_age_seconds", "gauge", "How long each present fault has lasted.");
    add_faults_of(page, overview, NULL);
    for (size_t i = 0; i < overview->database_count; i++)
        add_faults_of(page, overview, overview->databases[i].name);
}

static void add_reloads(struct text *page, const struct reload_counts *reloads) {
    add_heading(page, "outboxd_reloads_total", "counter", "Reloads of the configuration, by result.");
    text_format(page, "outboxd_reloads_total{result=\"applied\"} %" PRIu64 "\n", reloads->applied);
    text_format(page, "outboxd_reloads_total{result=\"refused\"} %" PRIu64 "\n", reloads->refused);
    add_flag(page, "outboxd_last_reload_successful", !reloads->last_refused,
             "0 if the last reload was refused.");
}

void metrics_add(struct text *page, const struct overview *overview) {
    add_heading(page, "outboxd_build_info", "gauge", "Always 1; the label has the version.");
    text_add(page, "outboxd_build_info{version=\"" OUTBOXD_VERSION "\"} 1\n");
    add_health(page, overview);
    add_states(page, overview);
    for (size_t i = 0; i < COUNT_OF(counters); i++)
        add_figure(page, overview, &counters[i], "counter");
    for (size_t i = 0; i < COUNT_OF(gauges); i++)
        add_figure(page, overview, &gauges[i], "gauge");
    add_latency(page, overview);
    add_reloads(page, &overview->reloads);
}
