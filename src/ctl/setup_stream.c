/* What source = "wal" needs: the right to stream, the publication, and then the slot, which cannot decode
 * what is older than its publication. Objects that are there already are used as they are. */
#include "ctl/output.h"
#include "ctl/setup.h"
#include "ctl/stream.h"

static bool streams(const struct setup *setup) {
    return setup->database->source == SOURCE_WAL;
}

static bool read_plan(struct setup *setup, bool has_schema, struct stream_plan *plan, struct error *error) {
    return stream_plan_read(setup->conn, setup->database, setup->table, has_schema, plan, error);
}

static bool check_names(const struct setup *setup, const struct stream_plan *plan, struct error *error) {
    const struct slot_standing *standing = &plan->standing;
    const char *slot = plan->names.slot;

    if (standing->recorded && standing->facts.state != SLOT_MISSING &&
        (strcmp(standing->names.slot, slot) != 0 ||
         strcmp(standing->names.publication, plan->names.publication) != 0)) {
        error_set(error, ERROR_SLOT,
                  "table %s has slot \"%s\" and publication \"%s\", but the config names others",
                  setup->table->qualified, standing->names.slot, standing->names.publication);
        return error_hint(error,
                          "Restore the names. Or let the stream drain, and run: outboxctl -d %s slot drop",
                          setup->database->name);
    }
    if (plan->slot_is_ours || plan->facts.state == SLOT_MISSING)
        return true;
    if (plan->facts.active_pid)
        error_set(error, ERROR_SLOT, "slot \"%s\" is in use by process %d", slot, plan->facts.active_pid);
    else if (plan->facts.state == SLOT_INVALID)
        error_set(error, ERROR_SLOT, "slot \"%s\" was invalidated by the server", slot);
    else if (plan->slot_is_taken)
        error_set(error, ERROR_SLOT, "slot \"%s\" serves another table", slot);
    else if (!plan->has_publication)
        error_set(error, ERROR_SLOT, "slot \"%s\" exists, but its publication \"%s\" does not", slot,
                  plan->names.publication);
    else
        return true;
    return error_hint(error, "To take over a slot, stop its reader and name its publication in the config. "
                             "For a new one, set slot to a name that is free.");
}

bool setup_check_stream(struct setup *setup, const struct registration *record, struct error *error) {
    AUTO(stream_plan_free) struct stream_plan plan = {0};

    if (!streams(setup))
        return !record->has_schema ||
               (slot_read_standing(setup->conn, setup->database, setup->table, &plan.standing, error) &&
                slot_allows_polling(setup->database, &plan.standing, error));
    if ((setup->table->oid && !slot_check_columns(setup->database, setup->table, error)) ||
        !read_plan(setup, record->has_schema, &plan, error) || !check_names(setup, &plan, error))
        return false;
    /* A script may be meant for another server. */
    return setup->script || stream_check_server(setup->conn, plan.facts.state == SLOT_MISSING, error);
}

/* Amazon RDS lets nobody set the attribute, and has a role in its place. */
static const char replication_sql[] =
    "SELECT CASE WHEN rds.oid IS NULL THEN format('ALTER ROLE %I REPLICATION', name)"
    "  ELSE format('GRANT rds_replication TO %I', name) END"
    " FROM (SELECT $1::name) wanted (name) LEFT JOIN pg_roles r ON r.rolname = name"
    " LEFT JOIN pg_roles rds ON rds.rolname = 'rds_replication'"
    " WHERE (r.rolsuper OR r.rolreplication OR pg_has_role(r.oid, rds.oid, 'USAGE')) IS NOT TRUE";

/* The relay's own role finds out by trying. */
static bool allow_replication(struct setup *setup, struct error *error) {
    if (!setup->as_admin && !setup->script)
        return true;
    AUTO(PQclear) PGresult *missing = pg_query(setup->conn, error, replication_sql, setup->role);
    if (!missing || PQntuples(missing) == 0)
        return missing != NULL;
    return setup_apply(setup, error, pg_text(missing, 0, 0), "allow role \"%s\" to stream", setup->role);
}

/* One that is unfit is made anew, not altered, so that the record shows the gap in the stream. */
static bool publish_table(struct setup *setup, const struct stream_plan *plan, struct error *error) {
    AUTO(free) char *name = pg_quote_identifier(plan->names.publication);
    AUTO(free) char *role = pg_quote_identifier(setup->role);
    const char *superuser = PQparameterStatus(pg_raw(setup->conn), "is_superuser");
    AUTO(text_free) struct text sql = {0};

    if (slot_check_publication(setup->conn, setup->table, plan->names.publication, error))
        return true;
    if (error->kind != ERROR_SLOT)
        return false;
    if (plan->publication_is_shared || (plan->facts.state != SLOT_MISSING && !plan->slot_is_ours))
        return error_hint(error,
                          "It is not outboxd's own, so init leaves it alone. Have it give every insert into "
                          "the table, or take publication and slot out of the config.");
    if (plan->has_publication)
        text_format(&sql, "DROP PUBLICATION %s;\n", name);
    text_format(
        &sql,
        "CREATE PUBLICATION %s FOR TABLE %s\n  WITH (publish = 'insert', publish_via_partition_root = true)",
        name, setup->table->qualified);
    /* So that `slot drop` needs no administrator. The owner can add only tables of its own. */
    if (setup->as_admin && !setup->script && superuser && strcmp(superuser, "on") == 0)
        text_format(&sql, ";\nALTER PUBLICATION %s OWNER TO %s", name, role);
    return setup_apply(setup, error, text_string(&sql), "create publication %s", name);
}

/* Polling has seen all that such a slot holds, and "keep" could not tell that from new events. */
static bool is_stale(const struct setup *setup, const struct slot_standing *standing) {
    return standing->polled && !standing->message_prefix && setup->database->after_publish == AFTER_KEEP;
}

static bool needs_new_slot(const struct setup *setup, const struct stream_plan *plan) {
    if (!plan->standing.recorded)
        return plan->facts.state == SLOT_MISSING;
    return plan->standing.loss || is_stale(setup, &plan->standing);
}

/* No slot can be created in a transaction that has written. With no position, the daemon creates it. */
static bool script_slot(struct setup *setup, const struct stream_plan *plan, struct error *error) {
    const struct database_settings *database = setup->database;
    AUTO(free) char *slot = pg_quote_literal(plan->names.slot);
    AUTO(free) char *publication = pg_quote_literal(plan->names.publication);
    AUTO(free) char *which = registry_row_sql(setup->table);
    AUTO(free)
    char *sql = must_format("INSERT INTO outboxd.streams (table_id, slot, publication)\n"
                            "  SELECT id, %s, %s FROM outboxd.tables WHERE %s",
                            slot, publication, which);

    if (plan->standing.recorded && !needs_new_slot(setup, plan))
        return true;
    if (!plan->standing.recorded && plan->facts.state == SLOT_MISSING &&
        database->after_publish != AFTER_KEEP && !database->message_prefix)
        return setup_apply(setup, error, sql, "have outboxd create slot %s", plan->names.slot);
    setup_announce(setup, "afterwards, to set up slot %s, run as the relay's own role: outboxctl -d %s init",
                   plan->names.slot, database->name);
    return true;
}

static bool provide_slot(struct setup *setup, const struct stream_plan *plan, struct error *error) {
    const struct slot_standing *standing = &plan->standing;
    bool is_new = needs_new_slot(setup, plan);

    if (setup->script)
        return script_slot(setup, plan, error);
    if (standing->recorded && !is_new)
        return true;
    if (standing->recorded && !is_stale(setup, standing) &&
        !slot_allows_streaming(setup->database, standing, &plan->names, error) &&
        error->kind == ERROR_SLOT_LOST)
        return false;
    AUTO(pg_close)
    struct pg_conn *maker = is_new ? ctl_connect_with(setup->conninfo, setup->password, error) : NULL;
    if ((is_new && !maker) ||
        !stream_anchor(setup->conn, maker, setup->database, setup->table, &plan->names, error))
        return false;
    setup_announce(setup, "%s slot %s", is_new ? "create" : "take over", plan->names.slot);
    return true;
}

/* outboxd.emit() refuses to work until this is done, so it comes after the slot. */
static bool record_prefix(struct setup *setup, const struct stream_plan *plan, struct error *error) {
    const char *prefix = setup->database->message_prefix;
    AUTO(free) char *literal = prefix ? pg_quote_literal(prefix) : must_strdup("NULL");
    AUTO(free) char *which = registry_row_sql(setup->table);
    AUTO(text_free) struct text sql = {0};

    if (slice_equal(slice_of(prefix), slice_of(plan->standing.message_prefix)))
        return true;
    text_format(&sql, "UPDATE outboxd.tables SET message_prefix = %s WHERE %s", literal, which);
    if (!prefix)
        return setup_apply(setup, error, text_string(&sql), "stop relaying logical messages");
    text_add(&sql, ";\nGRANT USAGE ON SCHEMA outboxd TO PUBLIC;\n"
                   "GRANT SELECT (message_prefix) ON outboxd.tables TO PUBLIC");
    return setup_apply(setup, error, text_string(&sql), "relay logical messages with the prefix %s", literal);
}

bool setup_stream(struct setup *setup, const struct registration *record, struct error *error) {
    bool has_schema = record->has_schema || !setup->script;
    AUTO(stream_plan_free) struct stream_plan plan = {0};
    struct error unused;

    if (!streams(setup)) {
        if (has_schema &&
            !slot_read_standing(setup->conn, setup->database, setup->table, &plan.standing, error))
            return false;
        if (!slot_check_unused(setup->database, &plan.standing, &unused))
            output_note("%s: %s. %s", setup->database->name, unused.message, unused.hint);
        return true;
    }
    if (!read_plan(setup, has_schema, &plan, error) || !allow_replication(setup, error) ||
        !publish_table(setup, &plan, error))
        return false;
    /* A new publication is a gap in the stream. */
    stream_plan_free(&plan);
    return read_plan(setup, has_schema, &plan, error) && provide_slot(setup, &plan, error) &&
           ((setup->script && !plan.standing.recorded) || record_prefix(setup, &plan, error));
}
