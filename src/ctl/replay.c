/* outboxctl replay: copies the selected events to a tape, refuses if any of them has no record, shows their
 * count, and plays the tape. It changes no row of the outbox. */
#include "base/clock.h"
#include "ctl/output.h"
#include "ctl/playback.h"
#include "kafka/client.h"
#include "record/values.h"

#include <sysexits.h>
#include <unistd.h>

/* What the options have selected. */
struct census {
    const struct ctl *ctl;
    struct tape *tape;
    bool *found; /* for each option: an event has this --id */
    int64_t events;
    int64_t chosen;
    int64_t aggregates;
    int64_t unordered;
    int64_t final; /* skipped events whose successors the table does not have */
    int64_t kept_since_usec;
    int64_t last_aggregate;
    int64_t last_rank;
};

static bool count_event(const PGresult *row, void *context, struct error *error) {
    struct census *census = context;
    AUTO(free) struct event *event = tape_preview(census->tape, row);
    bool chosen = pg_binary_integer(row, 0, SELECTED_STANDING) & STANDING_CHOSEN;
    bool first = census->events == 0 || event->hold != census->last_aggregate;

    if (event->flaw) {
        error_set(error, ERROR_EVENT_HELD, "%s", event->flaw->message);
        event_blame(event, error);
        error_hint(
            error,
            "Nothing was published. Change the routes or the limits in the config, or choose other events.");
        return false;
    }
    for (size_t i = 0; chosen && i < census->ctl->option_count; i++)
        census->found[i] |=
            slice_equal(record_id(&event->parcel.record), slice_of(census->ctl->options[i].value));
    census->events++;
    census->chosen += chosen;
    census->aggregates += first;
    census->unordered += !first && event->row_seq == census->last_rank;
    census->final +=
        event->is_message || (event->queue_seq && history_time(row, SELECTED_TIME) < census->kept_since_usec);
    census->last_aggregate = event->hold;
    census->last_rank = event->row_seq;
    progress_show("reading the table", census->events, 0);
    return tape_record(census->tape, row, error);
}

static bool check_ids(const struct census *census, struct error *error) {
    for (size_t i = 0; i < census->ctl->option_count; i++) {
        const struct given_option *option = &census->ctl->options[i];
        if (census->found[i] || strcmp(option->name, "id") != 0)
            continue;
        error_set(error, ERROR_EVENT_HELD,
                  "no published or skipped event that fits the options has the id \"%s\"", option->value);
        return error_hint(
            error,
            "Nothing was published. The event may be pending or held, or its row may have been deleted.");
    }
    return true;
}

static void show_census(const struct census *census, const struct history *history, json_object *report) {
    const char *name = history->outbox.database->name;
    const char *since = history->since_usec == SINCE_EVER ? NULL : TIME_TEXT(history->since_usec);
    const char *until = history->until_usec == NEVER ? NULL : TIME_TEXT(history->until_usec);

    json_set_text(report, "since", since);
    json_set_text(report, "until", until);
    json_set_integer(report, "events", census->events);
    json_set_integer(report, "chosen", census->chosen);
    json_set_integer(report, "aggregates", census->aggregates);
    output_line("%s: %s event%s of %s aggregate%s to publish: %s chosen%s%s%s%s, and %s that came after",
                name, COUNT_TEXT(census->events), plural(census->events), COUNT_TEXT(census->aggregates),
                plural(census->aggregates), COUNT_TEXT(census->chosen), since ? " from " : "",
                since ? since : "", until ? " up to " : "", until ? until : "",
                COUNT_TEXT(census->events - census->chosen));
    if (census->unordered > 0)
        output_note(
            "%s: some rows have no number in an order column, so they go by time and by their place in the table, which may not be their order",
            name);
    if (census->final > 0)
        output_note(
            "%s: the table may not have the events that followed a skipped one, so on a compacted topic that one will be the last word",
            name);
}

static bool is_agreed(const struct ctl *ctl, struct error *error) {
    char answer[16];

    if (ctl_option(ctl, "yes") || !isatty(STDIN_FILENO))
        return true;
    (void)fputs("Publish them? [y/N] ", stderr);
    return (fgets(answer, sizeof answer, stdin) && strchr("yY", answer[0])) ||
           error_set(error, ERROR_SYSTEM, "nothing was published");
}

static bool publish(const struct ctl *ctl, const struct history *history, struct renderer *renderer,
                    struct tape *tape, json_object *report, struct error *error) {
    struct playback_totals totals = {0};
    bool whole = playback(ctl->settings, history, renderer, tape, &totals, error);
    const char *name = history->outbox.database->name;

    json_set_integer(report, "published", totals.published);
    json_set_integer(report, "repeated", totals.repeated);
    json_set_integer(report, "refused_aggregates", totals.refused_aggregates);
    output_line("%s: published %s event%s", name, COUNT_TEXT(totals.published), plural(totals.published));
    if (totals.repeated > 0)
        output_line("%s: and then %s that the relay had published meanwhile", name,
                    COUNT_TEXT(totals.repeated));
    if (totals.refused_aggregates > 0)
        output_line("%s: %s aggregate%s stopped at an event that Kafka did not take", name,
                    COUNT_TEXT(totals.refused_aggregates), plural(totals.refused_aggregates));
    return whole;
}

static bool replay_database(struct ctl *ctl, const struct database_settings *database, json_object *report,
                            struct error *error) {
    AUTO(history_close) struct history history = {0};
    AUTO(free) bool *found = must_calloc(ctl->option_count, sizeof *found);
    bool deletes = database->after_publish == AFTER_DELETE;

    if (deletes && !ctl_option(ctl, "skipped") && !ctl_option(ctl, "id")) {
        error_set(error, ERROR_CONFIG,
                  "with after_publish = \"delete\", the table keeps no published events");
        return error_hint(
            error,
            "Skipped ones can be replayed, with --skipped or --id. To keep the others, set after_publish = \"mark\", and a retention.");
    }
    if (!history_open(&history, ctl, database, error) ||
        (ctl_option(ctl, "aggregate-type") &&
         !shape_require(&history.outbox.table->shape, ROLE_AGGREGATE_TYPE, error)))
        return false;
    AUTO(renderer_free)
    struct renderer *renderer = renderer_new(database, &history.outbox.table->shape,
                                             client_most_event_bytes(&ctl->settings->kafka), error);
    AUTO(tape_free) struct tape *tape = renderer ? tape_new(&history, renderer, error) : NULL;
    AUTO(free) char *sql = selection_sql(&history, ctl);
    struct census census = {ctl, tape, found, .kept_since_usec = history.kept_since_usec};

    if (!tape || !history_stream(&history, sql, count_event, &census, error) || !check_ids(&census, error))
        return false;
    tape_keep(tape);
    show_census(&census, &history, report);
    json_set_integer(report, "published", 0);
    if (census.events == 0 || ctl_option(ctl, "dry-run"))
        return true;
    return is_agreed(ctl, error) && publish(ctl, &history, renderer, tape, report, error);
}

static int run_replay(struct ctl *ctl) {
    static const char *const choosers[] = {"since",   "until", "aggregate-type", "aggregate-id", "id",
                                           "skipped", "all"};
    bool chooses = false;

    for (size_t i = 0; i < COUNT_OF(choosers); i++)
        chooses |= ctl_option(ctl, choosers[i]) != NULL;
    if (!chooses)
        return ctl_usage_error(
            "replay needs --since, --until, --aggregate-type, --aggregate-id, --id, --skipped or --all");
    return history_options_valid(ctl) ? ctl_each_database(ctl, replay_database) : EX_USAGE;
}

const struct command replay_command = {
    .name = "replay",
    .summary = "publish retained or skipped events again, with their aggregates' later ones",
    .options =
        (const struct command_option[]){
            {"since", "WHEN", "those published from this time, or this long ago"},
            {"until", "WHEN", "those published before this time"},
            {"aggregate-type", "TYPE", "those of this type; may be repeated, like the next two"},
            {"aggregate-id", "ID", "those of this aggregate"},
            {"id", "ID", "this event, even if it was skipped"},
            {"skipped", NULL, "skipped events instead of published ones"},
            {"all", NULL, "every published event"},
            {"dry-run", NULL, "only count them"},
            {"yes", NULL, "do not ask on a terminal"},
            {0},
        },
    .one_database = true,
    .run = run_replay,
};
