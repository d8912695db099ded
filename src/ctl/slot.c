/* outboxctl slot: the operator's word that what a slot holds may go. */
#include "ctl/command.h"
#include "ctl/output.h"
#include "ctl/stream.h"
#include "pg/registry.h"

static const char forget_sql[] =
    "WITH forgotten AS (UPDATE outboxd.tables SET message_prefix = NULL, rewinds = rewinds + 1"
    "  WHERE id = $1 RETURNING id) DELETE FROM outboxd.streams WHERE table_id IN (SELECT id FROM forgotten)";

static bool drop_publication(struct pg_conn *conn, const char *publication, struct error *error) {
    AUTO(free) char *name = pg_quote_identifier(publication);
    AUTO(free) char *sql = must_format("DROP PUBLICATION IF EXISTS %s", name);

    if (pg_execute(conn, error, sql))
        return true;
    if (strcmp(error->sqlstate, "42501") == 0)
        error_hint(error, "It keeps no WAL. To remove it, have its owner run: DROP PUBLICATION %s;", name);
    return error_prefix(error, "could not drop publication %s", name);
}

static void report_dropped(const struct database_settings *database, json_object *report, const char *kind,
                           const char *name) {
    json_set_text(report, kind, name);
    if (name)
        output_line("%s: dropped %s %s", database->name, kind, name);
    else
        output_line("%s: no %s to drop", database->name, kind);
}

static bool drop(struct ctl *ctl, const struct database_settings *configured, json_object *report,
                 struct error *error) {
    struct database_settings database = *configured;
    AUTO(pg_close) struct pg_conn *conn = ctl_connect(&database, error);
    /* The table may be gone already. */
    AUTO(table_free) struct table *table = conn ? table_find(conn, &database, error) : NULL;
    AUTO(slot_standing_free) struct slot_standing standing = {0};
    AUTO(stream_plan_free) struct stream_plan plan = {0};
    struct registration record;

    (void)ctl;
    if (!table || !registry_read(conn, table, &record, error) ||
        (record.has_schema && !slot_read_standing(conn, &database, table, &standing, error)))
        return false;
    /* What was recorded goes, whatever the config has come to say. */
    if (standing.facts.state != SLOT_MISSING) {
        database.slot = standing.names.slot;
        database.publication = standing.names.publication;
    }
    if (!stream_plan_read(conn, &database, table, record.has_schema, &plan, error))
        return false;
    if (!plan.slot_is_ours && (plan.slot_is_taken || plan.facts.active_pid)) {
        error_set(error, ERROR_SLOT, "slot \"%s\" is in use, and not for table %s", plan.names.slot,
                  table->qualified);
        return error_hint(error, "Correct slot in the config.");
    }
    /* The record goes first, or a running relay would take the slot for lost, and create another. */
    if ((standing.recorded && !pg_execute(conn, error, forget_sql, PG_NUMBER(record.id))) ||
        !slot_drop(conn, plan.names.slot, error))
        return false;
    report_dropped(&database, report, "slot", plan.facts.state == SLOT_MISSING ? NULL : plan.names.slot);

    bool is_own = plan.has_publication && !plan.publication_is_shared;
    if (is_own && !drop_publication(conn, plan.names.publication, error))
        return false;
    if (plan.publication_is_shared)
        output_note("%s: publication %s has other tables, and stays", database.name, plan.names.publication);
    report_dropped(&database, report, "publication", is_own ? plan.names.publication : NULL);
    return true;
}

static bool reset(struct ctl *ctl, const struct database_settings *database, json_object *report,
                  struct error *error) {
    (void)ctl;
    if (database->source != SOURCE_WAL) {
        error_set(error, ERROR_CONFIG, "slot reset needs source = \"wal\"");
        return error_hint(error, "To poll, and give up what the slot holds, run: outboxctl -d %s slot drop",
                          database->name);
    }
    AUTO(pg_close) struct pg_conn *conn = ctl_connect(database, error);
    AUTO(table_free) struct table *table = conn ? table_open(conn, database, error) : NULL;
    AUTO(stream_plan_free) struct stream_plan plan = {0};

    if (!table || !stream_plan_read(conn, database, table, true, &plan, error) ||
        !slot_check_publication(conn, table, plan.names.publication, error))
        return false;
    /* Only init decides about a slot that is not the recorded one. */
    if (!plan.standing.recorded || (!plan.slot_is_ours && (plan.facts.state != SLOT_MISSING ||
                                                           plan.standing.facts.state != SLOT_MISSING)))
        return slot_needs_init(database, &plan.names, error);
    json_set_text(report, "slot", plan.names.slot);
    json_set_boolean(report, "reset", plan.standing.loss != NULL);
    if (!plan.standing.loss) {
        output_line("%s: slot %s has lost nothing, and stays as it is", database->name,
                    plan.standing.names.slot);
        return true;
    }
    bool renews = !plan.standing.is_ahead;
    AUTO(pg_close) struct pg_conn *maker = renews ? ctl_connect(database, error) : NULL;
    if ((renews && !maker) || !stream_anchor(conn, maker, database, table, &plan.names, error))
        return false;
    output_line("%s: slot %s %s%s", database->name, plan.names.slot,
                renews ? "starts anew" : "goes on from where it is",
                database->after_publish == AFTER_KEEP ? "" : ", after the rows that are pending");
    if (database->after_publish == AFTER_KEEP)
        output_line(
            "To find and replay the rows that it did not publish, run: outboxctl -d %s verify --since WHEN",
            database->name);
    return true;
}

static int run_slot(struct ctl *ctl) {
    if (strcmp(ctl->operands[0], "drop") == 0)
        return ctl_each_database(ctl, drop);
    if (strcmp(ctl->operands[0], "reset") == 0)
        return ctl_each_database(ctl, reset);
    return ctl_usage_error("slot takes drop or reset, not \"%s\"", ctl->operands[0]);
}

const struct command slot_command = {
    .name = "slot",
    .operands = "drop|reset",
    .summary = "remove the slot and publication; or go on after a lost slot",
    .least_operands = 1,
    .most_operands = 1,
    .one_database = true,
    .run = run_slot,
};
