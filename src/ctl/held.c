/* outboxctl held: the largest groups of holds, by topic and cause, each with its oldest events. */
#include "ctl/outbox.h"
#include "ctl/output.h"

#define MOST_GROUPS "20"

enum {
    EVENTS_SHOWN = 5,
    EVENTS_SHOWN_OF_TOPIC = 50,
    MOST_EVENTS_SHOWN = 1000,
};

enum field {
    TOTAL,
    GROUPS,
    TOPIC,
    CAUSE,
    COUNT,
    PLACE,
    EVENT_ID,
    AGGREGATE_TYPE,
    AGGREGATE_ID,
    SIZE,
    HELD_MS,
    MESSAGE,
    HINT,
};

/* One statement, so that the counts and the events agree. Only keys are sorted, not the messages. */
static const char holds_sql[] =
    "WITH placed AS (SELECT topic, cause, aggregate,"
    "   row_number() OVER (PARTITION BY topic COLLATE \"C\", cause COLLATE \"C\" ORDER BY held_at, seq) AS place"
    "  FROM outboxd.holds WHERE table_id = $1 AND ($2::text IS NULL OR topic = $2)),"
    " largest AS (SELECT sum(count(*)) OVER () AS total, count(*) OVER () AS groups, topic, cause, count(*)"
    "  FROM placed GROUP BY topic, cause ORDER BY count DESC, topic, cause LIMIT " MOST_GROUPS ")"
    " SELECT largest.*, place, hold.* FROM largest JOIN placed USING (topic, cause), LATERAL ("
    "  SELECT event_id, aggregate_type, aggregate_id, size,"
    "   greatest(0, extract(epoch FROM now() - held_at) * 1000)::bigint, message, hint"
    "  FROM outboxd.holds WHERE table_id = $1 AND aggregate = placed.aggregate OFFSET 0) hold"
    " WHERE place <= $3 ORDER BY count DESC, topic, cause, place";

/* Returns 0 if --limit is wrong. */
static long events_to_show(const struct ctl *ctl) {
    return ctl_count_option(ctl, "limit", ctl_option(ctl, "topic") ? EVENTS_SHOWN_OF_TOPIC : EVENTS_SHOWN,
                            MOST_EVENTS_SHOWN);
}

static void add_event(const PGresult *holds, int row, struct grid *grid, json_object *event) {
    const char *aggregate_id = pg_text(holds, row, AGGREGATE_ID);

    json_set_text(event, "event_id", pg_text(holds, row, EVENT_ID));
    json_set_text(event, "aggregate_type", pg_text(holds, row, AGGREGATE_TYPE));
    json_set_text(event, "aggregate_id", aggregate_id);
    json_set_integer(event, "bytes", pg_integer(holds, row, SIZE));
    json_set_integer(event, "held_ms", pg_integer(holds, row, HELD_MS));
    json_set_text(event, "message", pg_text(holds, row, MESSAGE));
    json_set_text(event, "hint", pg_text(holds, row, HINT));
    grid_cell(grid, "  %s", pg_text(holds, row, EVENT_ID));
    grid_cell(grid, "%s %s", pg_text(holds, row, AGGREGATE_TYPE), aggregate_id ? aggregate_id : "(no id)");
    grid_cell(grid, "%s", COUNT_TEXT(pg_integer(holds, row, SIZE)));
    grid_cell(grid, "%s", DURATION_TEXT(pg_integer(holds, row, HELD_MS)));
}

/* Returns the first row of the next group. */
static int show_group(const PGresult *holds, int first, json_object *group) {
    AUTO(grid_free) struct grid *grid = grid_new("  EVENT|AGGREGATE|>BYTES|>HELD FOR");
    const char *topic = pg_text(holds, first, TOPIC);
    int64_t count = pg_integer(holds, first, COUNT);
    int row = first;

    json_set_text(group, "topic", *topic ? topic : NULL);
    json_set_text(group, "cause", pg_text(holds, first, CAUSE));
    json_set_integer(group, "count", count);
    json_object *events = json_set_array(group, "events");
    do
        add_event(holds, row++, grid, json_append_object(events));
    while (row < PQntuples(holds) && pg_integer(holds, row, PLACE) > 1);

    output_blank_line();
    output_line("%s: %s, %s aggregate%s", *topic ? topic : "(no topic)", pg_text(holds, first, CAUSE),
                COUNT_TEXT(count), plural(count));
    output_line("  %s", pg_text(holds, first, MESSAGE));
    if (*pg_text(holds, first, HINT))
        output_line("  %s", pg_text(holds, first, HINT));
    grid_print(grid);
    if (count > row - first)
        output_line("  and %s more", COUNT_TEXT(count - (row - first)));
    return row;
}

static bool list_holds(struct ctl *ctl, const struct database_settings *database, json_object *report,
                       struct error *error) {
    const char *topic = ctl_option(ctl, "topic");
    AUTO(outbox_close) struct outbox outbox = {0};

    if (!outbox_open(&outbox, database, PG_ADMIN, error) || !pg_begin(outbox.conn, error) ||
        !pg_execute(outbox.conn, error, "SET LOCAL jit = off"))
        return false;
    AUTO(PQclear)
    PGresult *holds =
        pg_query(outbox.conn, error, holds_sql, outbox.id, topic, PG_NUMBER(events_to_show(ctl)));
    pg_rollback(outbox.conn);
    if (!holds)
        return false;

    int64_t total = PQntuples(holds) ? pg_integer(holds, 0, TOTAL) : 0;
    int64_t groups_left = total ? pg_integer(holds, 0, GROUPS) : 0;
    json_set_integer(report, "held_aggregates", total);
    json_object *groups = json_set_array(report, "groups");
    output_line("%s: %s aggregate%s held%s%s", database->name, total ? COUNT_TEXT(total) : "no",
                total > 1 ? "s are" : " is", topic ? " for topic " : "", topic ? topic : "");
    for (int row = 0; row < PQntuples(holds); groups_left--)
        row = show_group(holds, row, json_append_object(groups));
    json_set_integer(report, "groups_left_out", groups_left);
    if (total > 0)
        output_blank_line();
    if (groups_left > 0)
        output_line("Not shown: %s smaller group%s. See one with --topic.", COUNT_TEXT(groups_left),
                    plural(groups_left));
    if (total > 0)
        output_line(
            "Each is tried again on its own. To try now: outboxctl retry [ID]. To give one up: outboxctl -d %s skip ID",
            database->name);
    return true;
}

static int run_held(struct ctl *ctl) {
    if (!events_to_show(ctl))
        return ctl_usage_error("--limit is a number from 1 to %d; for more, query outboxd.holds",
                               MOST_EVENTS_SHOWN);
    return ctl_each_database(ctl, list_holds);
}

const struct command held_command = {
    .name = "held",
    .summary = "list the held aggregates by topic and cause, with the remedy",
    .options =
        (const struct command_option[]){
            {"topic", "TOPIC", "only those for this topic, and more of them"},
            {"limit", "N", "show this many events of each group"},
            {0},
        },
    .run = run_held,
};
