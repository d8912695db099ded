/* outboxctl skip: in one transaction, copies a held event to outboxd.skipped, settles its row as the relay
 * would, and removes its hold. The values never leave the server. The hold and the table's record, which
 * the daemon needs, are locked last, after the copy that may take seconds. */
#include "ctl/outbox.h"
#include "ctl/output.h"
#include "pg/columns.h"
#include "pg/rows.h"

#define INTO_SKIPPED                                                                                         \
    "INSERT INTO outboxd.skipped (table_id, aggregate, event_id, reason, column_names, column_values, message)"

struct hold {
    const char *event_id;
    const char *aggregate;
    const char *seq;
    const char *row_xmin;
    const char *reason;
    bool queued;
};

/* The column_names and column_values of a row. */
static char *stored_form_sql(const struct table *table) {
    AUTO(text_free) struct text names = {0};
    AUTO(text_free) struct text values = {0};

    for (size_t i = 0; i < table->shape.column_count; i++) {
        AUTO(free) char *name = pg_quote_literal(table->shape.columns[i].name);
        AUTO(free) char *value = rows_bytes_sql(table, i);
        text_format(&names, "%s%s", i > 0 ? ", " : "", name);
        text_format(&values, "%s%s", i > 0 ? ", " : "", value);
    }
    return must_format("ARRAY[%s]::text[], ARRAY[%s]", text_string(&names), text_string(&values));
}

/* A condition on the outbox, in which $1 is the aggregate and $2 the seq. Numbers can start again, so `same`
 * must say more. */
static char *row_sql(const struct table *table, const char *same) {
    AUTO(free) char *key = rows_key_sql(table);

    return must_format("%s AND %s = $2::bigint AND %s = $1::bigint AND (%s)", table->pending_sql,
                       table->order_sql, key, same);
}

static char *settle_sql(const struct outbox *outbox, const char *row) {
    const struct table *table = outbox->table;

    return outbox->database->after_publish == AFTER_MARK
               ? must_format("UPDATE %s SET %s WHERE %s", table->qualified, table->mark_sql, row)
               : must_format("DELETE FROM %s WHERE %s", table->qualified, row);
}

static bool move_row(const struct outbox *outbox, const struct hold *hold, bool *found, struct error *error) {
    const struct table *table = outbox->table;
    bool marks = outbox->database->after_publish == AFTER_MARK;
    AUTO(free) char *id = rows_bytes_sql(table, table->shape.roles[ROLE_ID]);
    AUTO(free) char *same = must_format("xmin = $3::xid OR %s = convert_to($4, 'SQL_ASCII')", id);
    AUTO(free) char *row = row_sql(table, same);
    AUTO(free) char *settle = settle_sql(outbox, row);
    AUTO(free) char *form = stored_form_sql(table);
    /* A role that marks may lock a row; one that deletes may only delete it. */
    AUTO(free)
    char *event = marks ? must_format("SELECT * FROM %s WHERE %s FOR NO KEY UPDATE", table->qualified, row)
                        : must_format("%s RETURNING *", settle);
    AUTO(free)
    char *sql = must_format("WITH event AS (%s) " INTO_SKIPPED
                            " SELECT $5, $1, $4, $6, %s, NULL FROM event RETURNING 1",
                            event, form);
    AUTO(PQclear)
    PGresult *copied = pg_query(outbox->conn, error, sql, hold->aggregate, hold->seq, hold->row_xmin,
                                hold->event_id, outbox->id, hold->reason);

    *found = PQntuples(copied) > 0;
    if (!*found || !marks)
        return copied != NULL;
    AUTO(free) char *mark = must_format("%s RETURNING %s", settle, table->pending_sql);
    AUTO(PQclear)
    PGresult *marked =
        pg_query(outbox->conn, error, mark, hold->aggregate, hold->seq, hold->row_xmin, hold->event_id);
    if (!marked || (PQntuples(marked) > 0 && !pg_boolean(marked, 0, 0)))
        return marked != NULL;
    error_set(error, ERROR_TABLE, "its row is still pending after the mark (%s)", table->mark_sql);
    return error_hint(error, "Correct pending and mark in the config, or the trigger that undoes the mark.");
}

/* The queue holds a copy. The row itself, if the application has left it there, is still pending. */
static bool move_queued(const struct outbox *outbox, const struct hold *hold, bool *found,
                        struct error *error) {
    const struct table *table = outbox->table;
    bool settles = outbox->database->after_publish != AFTER_KEEP;
    AUTO(free) char *stored_id = rows_stored_sql(table, table->shape.roles[ROLE_ID]);
    AUTO(free)
    char *stored_seq = rows_stored_sql(table, table->shape.roles[settles ? ROLE_SEQUENCE : ROLE_ID]);
    AUTO(free)
    char *sql = must_format(
        "WITH event AS (DELETE FROM outboxd.queue WHERE table_id = $1 AND seq = $2 AND aggregate = $3 RETURNING *) " INTO_SKIPPED
        " SELECT table_id, aggregate, event_id, $4, column_names, column_values, message FROM event"
        " RETURNING encode(%s, 'escape'), %s",
        stored_seq, stored_id);
    AUTO(PQclear)
    PGresult *moved =
        pg_query(outbox->conn, error, sql, outbox->id, hold->seq, hold->aggregate, hold->reason);

    *found = PQntuples(moved) > 0;
    if (!*found || !settles)
        return moved != NULL;
    AUTO(free) char *id = rows_bytes_sql(table, table->shape.roles[ROLE_ID]);
    AUTO(free) char *same = must_format("%s = $3::bytea", id);
    AUTO(free) char *row = row_sql(table, same);
    AUTO(free) char *settle = settle_sql(outbox, row);
    return pg_execute(outbox->conn, error, settle, hold->aggregate, pg_text(moved, 0, 0),
                      pg_text(moved, 0, 1));
}

/* The aggregate may be held at its next event by now. */
static bool release(const struct outbox *outbox, const struct hold *hold, struct error *error) {
    return pg_execute(
               outbox->conn, error,
               "DELETE FROM outboxd.holds WHERE table_id = $1 AND aggregate = $2 AND seq = $3 AND queued = $4",
               outbox->id, hold->aggregate, hold->seq, hold->queued ? "true" : "false") &&
           pg_execute(outbox->conn, error, "UPDATE outboxd.tables SET rewinds = rewinds + 1 WHERE id = $1",
                      outbox->id);
}

static bool skip_database(struct ctl *ctl, const struct database_settings *database, json_object *report,
                          struct error *error) {
    const char *id = ctl->operands[0];
    AUTO(outbox_close) struct outbox outbox = {0};
    bool found = false;

    if (!outbox_open(&outbox, database, PG_ADMIN, error))
        return false;
    AUTO(PQclear)
    PGresult *holds =
        pg_query(outbox.conn, error,
                 "SELECT aggregate, seq, row_xmin, cause || ': ' || message, queued FROM outboxd.holds"
                 " WHERE table_id = $1 AND event_id = $2 ORDER BY held_at LIMIT 2",
                 outbox.id, id);
    if (!holds || PQntuples(holds) == 0)
        return holds && outbox_not_held(id, error);

    struct hold hold = {id,
                        pg_text(holds, 0, 0),
                        pg_text(holds, 0, 1),
                        pg_text(holds, 0, 2),
                        pg_text(holds, 0, 3),
                        pg_boolean(holds, 0, 4)};
    if (!pg_begin(outbox.conn, error) ||
        !(hold.queued ? move_queued : move_row)(&outbox, &hold, &found, error) ||
        !release(&outbox, &hold, error) || !pg_commit(outbox.conn, error))
        return error_prefix(error, "could not skip event %s", id);
    json_set_text(report, "event_id", id);
    json_set_boolean(report, "skipped", found);
    output_line(found ? "%s: moved event %s to outboxd.skipped; its aggregate goes on"
                      : "%s: event %s is no longer pending, so only its hold was removed",
                database->name, id);
    if (PQntuples(holds) > 1)
        output_note("%s: another held event has the same id. To skip it too, run this again.",
                    database->name);
    return outbox_note_if_still(&outbox, error);
}

static int run_skip(struct ctl *ctl) {
    return ctl_each_database(ctl, skip_database);
}

const struct command skip_command = {
    .name = "skip",
    .operands = "ID",
    .summary = "move a held event to outboxd.skipped, and let its aggregate go on",
    .least_operands = 1,
    .most_operands = 1,
    .one_database = true,
    .run = run_skip,
};
