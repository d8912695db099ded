/* outboxctl status: a word for the flow, its figures, its instances, and what needs attention. */
#include "ctl/output.h"
#include "ctl/survey.h"
#include "service/health.h"

#include <stdio.h>
#include <unistd.h>

#define FIGURE "  %-9s  "

enum {
    WATCH_MS = 2000,
    UNREPORTED_MS = 3000, /* how long events may flow before a rate shows it */
    MOST_FAULTS_SHOWN = 10,
};

static bool any_instance(const struct survey *survey, bool (*test)(const char *state)) {
    for (int row = 0; row < PQntuples(survey->instances); row++)
        if (test(pg_text(survey->instances, row, INSTANCE_STATE)))
            return true;
    return false;
}

static bool is_not_paused(const char *state) {
    return strcmp(state, "paused") != 0;
}

static bool is_failing(const char *state) {
    return strcmp(state, "failing") == 0;
}

/* Holds are judged by their own table, which is never out of date. */
static bool is_about_holds(const struct survey *survey, int fault) {
    return strcmp(pg_text(survey->faults, fault, FAULT_KIND), error_kind_name(ERROR_EVENT_HELD)) == 0;
}

static bool has_faults(const struct survey *survey) {
    for (int row = 0; row < PQntuples(survey->faults); row++)
        if (!is_about_holds(survey, row))
            return true;
    return false;
}

static bool is_overdue(const struct survey *survey) {
    return survey->backlog.oldest_ms > OVERDUE_EVENT_MS;
}

static const char *state_word(const struct survey *survey) {
    if (survey->paused)
        return any_instance(survey, is_not_paused) ? "pausing" : "paused";
    if (PQntuples(survey->instances) == 0)
        return "down";
    if (survey->events_per_second > 0)
        return "flowing";
    if (survey->held > 0 && !has_faults(survey))
        return "held";
    if (has_faults(survey) || any_instance(survey, is_failing))
        return "failing";
    if (is_overdue(survey))
        return "stuck";
    if (survey->backlog.pending <= 0)
        return "idle";
    return survey->backlog.oldest_ms >= 0 && survey->backlog.oldest_ms < UNREPORTED_MS ? "flowing"
                                                                                       : "waiting";
}

static void show_figures(const struct survey *survey, json_object *report) {
    const struct backlog *backlog = &survey->backlog;
    bool has_slot = survey->slot && survey->slot_facts.state == SLOT_USABLE;
    bool has_age = backlog->pending > 0 && backlog->oldest_ms >= 0;

    json_set_boolean(report, "paused", survey->paused);
    json_set_gauge(report, "pending", backlog->pending);
    json_set_boolean(report, "pending_is_estimate", backlog->estimated);
    json_set_gauge(report, "oldest_pending_ms", backlog->oldest_ms);
    json_set_integer(report, "events_per_second", survey->events_per_second);
    json_set_integer(report, "held_aggregates", survey->held);
    json_set_gauge(report, "slot_lag_bytes", has_slot ? survey->slot_facts.lag_bytes : -1);
    if (backlog->pending >= 0)
        output_line(FIGURE "%s%s%s%s", "pending", backlog->estimated ? "about " : "",
                    COUNT_TEXT(backlog->pending), has_age ? ", the oldest for " : "",
                    has_age ? DURATION_TEXT(backlog->oldest_ms) : "");
    output_line(FIGURE "%s event%s/s", "rate", COUNT_TEXT(survey->events_per_second),
                plural(survey->events_per_second));
    output_line(FIGURE "%s aggregate%s", "held", COUNT_TEXT(survey->held), plural(survey->held));
    if (has_slot)
        output_line(FIGURE "%s, %s bytes behind", "slot", survey->slot,
                    COUNT_TEXT(survey->slot_facts.lag_bytes));
}

static void show_instances(const PGresult *instances, json_object *list) {
    AUTO(grid_free) struct grid *grid = grid_new("  HOST|>PID|VERSION|SOURCE|STATE|>SHARDS|>EVENTS/S|>UP");

    for (int row = 0; row < PQntuples(instances); row++) {
        json_object *instance = json_append_object(list);
        json_set_text(instance, "host", pg_text(instances, row, INSTANCE_HOST));
        json_set_integer(instance, "pid", pg_integer(instances, row, INSTANCE_PID));
        json_set_text(instance, "version", pg_text(instances, row, INSTANCE_VERSION));
        json_set_text(instance, "source", pg_text(instances, row, INSTANCE_SOURCE));
        json_set_text(instance, "state", pg_text(instances, row, INSTANCE_STATE));
        json_set_integer(instance, "shards", pg_integer(instances, row, INSTANCE_SHARDS));
        json_set_integer(instance, "events_per_second", pg_integer(instances, row, INSTANCE_RATE));
        json_set_integer(instance, "uptime_ms", pg_integer(instances, row, INSTANCE_UPTIME_MS));
        for (int field = INSTANCE_HOST; field <= INSTANCE_STATE; field++)
            grid_cell(grid, "%s%s", field == INSTANCE_HOST ? "  " : "", pg_text(instances, row, field));
        grid_cell(grid, "%s", pg_text(instances, row, INSTANCE_SHARDS));
        grid_cell(grid, "%s", COUNT_TEXT(pg_integer(instances, row, INSTANCE_RATE)));
        grid_cell(grid, "%s", DURATION_TEXT(pg_integer(instances, row, INSTANCE_UPTIME_MS)));
    }
    if (PQntuples(instances) == 0)
        return;
    output_blank_line();
    grid_print(grid);
}

struct verdict {
    json_object *concerns;
    bool needs_attention;
};

/* One that is not `urgent` may pass by itself, and leaves the exit status alone. */
static void add_concern(struct verdict *verdict, bool urgent, const char *kind, const struct error *words) {
    json_object *concern = json_append_object(verdict->concerns);

    json_set_text(concern, "kind", kind);
    json_set_boolean(concern, "needs_attention", urgent);
    json_set_text(concern, "message", words->message);
    json_set_text(concern, "hint", words->hint);
    if (json_object_array_length(verdict->concerns) == 1)
        output_blank_line();
    output_line(FIGURE "%s", urgent ? "attention" : "note", words->message);
    if (words->hint[0])
        output_line(FIGURE "%s", "", words->hint);
    verdict->needs_attention |= urgent;
}

static void judge_faults(const struct survey *survey, struct verdict *verdict) {
    for (int row = 0, shown = 0; row < PQntuples(survey->faults) && shown < MOST_FAULTS_SHOWN; row++) {
        int64_t age_ms = pg_integer(survey->faults, row, FAULT_AGE_MS);
        const char *kind = pg_text(survey->faults, row, FAULT_KIND);
        struct error words;
        if (is_about_holds(survey, row))
            continue;
        error_set(&words, ERROR_NONE, "for %s: %s", DURATION_TEXT(age_ms),
                  pg_text(survey->faults, row, FAULT_MESSAGE));
        error_hint(&words, "%s", pg_text(survey->faults, row, FAULT_HINT));
        add_concern(verdict, health_fault_lasts(kind, age_ms), kind, &words);
        shown++;
    }
}

/* A running daemon says more exactly what is wrong with its slot, but does not look while paused. */
static void judge_slot(const struct database_settings *database, const struct survey *survey,
                       struct verdict *verdict) {
    struct error words;

    if (!survey->slot || (PQntuples(survey->instances) > 0 && !survey->paused))
        return;
    bool streams = database->source == SOURCE_WAL;
    if (survey->slot_facts.state == SLOT_USABLE) {
        error_set(&words, ERROR_SLOT_UNUSED, "slot %s pins WAL while nothing reads it", survey->slot);
        if (!streams)
            error_hint(&words, "Polling does not need it. Run: outboxctl -d %s slot drop", database->name);
        add_concern(verdict, false, error_kind_name(words.kind), &words);
    } else if (streams) {
        error_set(&words, ERROR_SLOT, "slot %s %s", survey->slot,
                  survey->slot_facts.state == SLOT_MISSING ? "does not exist" : "has been invalidated");
        error_hint(&words, "To see whether events went with it, run: outboxctl -d %s check", database->name);
        add_concern(verdict, true, error_kind_name(words.kind), &words);
    }
}

static const char *advice_on_overdue(const struct database_settings *database, const struct survey *survey,
                                     bool explained) {
    if (explained)
        return "";
    if (survey->events_per_second > 0)
        return "The relay is working off a backlog, or the event's transaction was a long one.";
    return database->source == SOURCE_WAL
               ? "No instance reports a fault. A row that an UPDATE made pending is not streamed, and needs source = \"poll\". Otherwise look at: journalctl -u outboxd"
               : "No instance reports a fault. Look at: journalctl -u outboxd";
}

static void judge(const struct database_settings *database, const struct survey *survey,
                  struct verdict *verdict) {
    struct error words;

    if (PQntuples(survey->instances) == 0) {
        error_set(&words, ERROR_NONE, "no instance is running, or none can reach the database");
        error_hint(&words, "See why with: systemctl status outboxd; start it with: systemctl start outboxd");
        add_concern(verdict, true, "no_instance", &words);
    }
    if (survey->paused) {
        error_set(&words, ERROR_NONE, "the flow is paused");
        error_hint(&words, "To go on, run: outboxctl -d %s resume", database->name);
        add_concern(verdict, false, "paused", &words);
    }
    judge_faults(survey, verdict);
    judge_slot(database, survey, verdict);
    if (survey->held > 0) {
        outbox_explain_holds(database, survey->held, &words);
        add_concern(verdict, true, error_kind_name(words.kind), &words);
    }
    if (is_overdue(survey)) {
        error_set(&words, ERROR_NONE, "an event has been pending for %s",
                  DURATION_TEXT(survey->backlog.oldest_ms));
        error_hint(&words, "%s",
                   advice_on_overdue(database, survey, json_object_array_length(verdict->concerns) > 0));
        add_concern(verdict, true, "overdue", &words);
    }
}

static bool show_status(struct ctl *ctl, const struct database_settings *database, json_object *report,
                        struct error *error) {
    AUTO(outbox_close) struct outbox outbox = {0};
    AUTO(survey_free) struct survey survey = {0};

    if (database != ctl->databases)
        output_blank_line();
    if (!outbox_open(&outbox, database, PG_RELAY, error) || !survey_take(&outbox, &survey, error))
        return false;
    json_set_text(report, "state", state_word(&survey));
    output_line("%s: %s", database->name, state_word(&survey));
    show_figures(&survey, report);
    show_instances(survey.instances, json_set_array(report, "instances"));

    struct verdict verdict = {.concerns = json_set_array(report, "concerns")};
    judge(database, &survey, &verdict);
    return !verdict.needs_attention;
}

static int run_status(struct ctl *ctl) {
    if (!ctl_option(ctl, "watch"))
        return ctl_each_database(ctl, show_status);
    for (; !ferror(stdout); poll(NULL, 0, WATCH_MS)) {
        /* The screen is cleared along with the first line, so it does not flicker while the server works. */
        if (!ctl->json && isatty(STDOUT_FILENO))
            (void)fputs("\033[H\033[J", stdout);
        ctl_each_database(ctl, show_status);
        output_blank_line();
    }
    return EXIT_FAULT;
}

const struct command status_command = {
    .name = "status",
    .summary = "show whether events are flowing and, if not, what to do",
    .options = (const struct command_option[]){{"watch", NULL, "show it again every 2 seconds"}, {0}},
    .run = run_status,
};
