#include "service/overview.h"

#include "base/fault.h"

#include <string.h>

struct past_totals {
    char *name;
    struct flow_totals totals;
};

static void totals_add(struct flow_totals *sum, const struct flow_totals *more) {
    sum->events += more->events;
    sum->bytes += more->bytes;
    sum->retries += more->retries;
    sum->pruned += more->pruned;
    sum->latency_sum_usec += more->latency_sum_usec;
    for (size_t i = 0; i < COUNT_OF(sum->latency_counts); i++)
        sum->latency_counts[i] += more->latency_counts[i];
}

static struct past_totals *find_past(const struct history *history, const char *name) {
    for (size_t i = 0; i < history->database_count; i++)
        if (strcmp(history->databases[i].name, name) == 0)
            return &history->databases[i];
    return NULL;
}

void history_add(struct history *history, const struct settings *settings, struct relay *relay) {
    for (size_t i = 0; i < settings->database_count; i++) {
        struct past_totals *past = find_past(history, settings->databases[i].name);
        struct flow_status status;

        if (!past) {
            history->databases = must_resize(history->databases, history->database_count + 1, sizeof *past);
            past = &history->databases[history->database_count++];
            *past = (struct past_totals){.name = must_strdup(settings->databases[i].name)};
        }
        relay_status(relay, i, &status);
        totals_add(&past->totals, &status.totals);
    }
}

void history_free(struct history *history) {
    for (size_t i = 0; i < history->database_count; i++)
        free(history->databases[i].name);
    free(history->databases);
}

static void copy_fault(const struct fault_report *report, void *context) {
    struct overview *overview = context;
    const char *database = NULL;

    for (size_t i = 0; report->database && !database && i < overview->database_count; i++)
        if (strcmp(overview->databases[i].name, report->database) == 0)
            database = overview->databases[i].name;
    overview->faults = must_resize(overview->faults, overview->fault_count + 1, sizeof *overview->faults);
    overview->faults[overview->fault_count++] = (struct fault_view){database, *report->error, report->age_ms};
}

struct overview *overview_take(const struct history *history, const struct settings *settings,
                               struct relay *relay) {
    struct overview *overview = must_malloc(sizeof *overview);

    *overview = (struct overview){
        .databases = must_calloc(settings->database_count, sizeof *overview->databases),
        .database_count = settings->database_count,
        .kafka_connected = relay_kafka_connected(relay),
        .reloads = history->reloads,
    };
    for (size_t i = 0; i < settings->database_count; i++) {
        struct database_view *database = &overview->databases[i];
        const struct past_totals *past = find_past(history, settings->databases[i].name);

        database->name = settings->databases[i].name;
        relay_status(relay, i, &database->flow);
        if (past)
            totals_add(&database->flow.totals, &past->totals);
    }
    faults_visit(copy_fault, overview);
    return overview;
}

void overview_free(struct overview *overview) {
    if (!overview)
        return;
    free(overview->databases);
    free(overview->faults);
    free(overview);
}
