#include "source/anchor.h"

#include "base/log.h"
#include "source/queue.h"

enum {
    CREATION_PATIENCE_MS = 1000
};

void anchor_free(struct anchor *anchor) {
    slot_names_free(&anchor->names);
    slot_standing_free(&anchor->standing);
    snapshot_free(&anchor->covered);
}

static bool note_gap(struct open_outbox *outbox, struct error *error) {
    return pg_execute(
        outbox->conn, error,
        "UPDATE outboxd.streams SET position = NULL WHERE table_id = $1 AND position IS NOT NULL",
        PG_NUMBER(outbox->table->id));
}

static bool inspect(struct open_outbox *outbox, struct anchor *anchor, struct error *error) {
    struct error ignored;

    slot_standing_free(&anchor->standing);
    if (!slot_read_standing(outbox->conn, outbox->database, outbox->table, &anchor->standing, error) ||
        !slot_allows_streaming(outbox->database, &anchor->standing, &anchor->names, error))
        return false;
    if (slot_check_publication(outbox->conn, outbox->table, anchor->names.publication, error))
        return true;
    if (error->kind == ERROR_SLOT)
        note_gap(outbox, &ignored);
    return false;
}

/* The creation goes on from one call to the next: if each started it afresh, a database that always has a
 * long transaction open would never get its slot. */
static bool replace_slot(struct open_outbox *outbox, const struct anchor *anchor, struct error *error) {
    const char *slot = anchor->names.slot;
    struct pg_target patient = outbox->target;

    patient.purpose = PG_ADMIN;
    patient.silence_ms = 0;
    if (!outbox->slot_maker) {
        if (!note_gap(outbox, error) || !slot_drop(outbox->conn, slot, error))
            return false;
        outbox->slot_maker = pg_connect(&patient, error);
        if (!outbox->slot_maker)
            return false;
        slot_create(outbox->slot_maker, slot);
    }
    enum pg_progress progress =
        slot_await(outbox->conn, outbox->slot_maker, slot, CREATION_PATIENCE_MS, error);
    if (progress != PG_WAITING)
        pg_close(TAKE(outbox->slot_maker));
    if (progress != PG_DONE)
        return false;
    log_write(LOG_NOTICE, ABOUT(.database = outbox->database->name),
              "slot \"%s\" %s; made it anew, and catching up from the table", anchor->names.slot,
              anchor->standing.loss);
    return true;
}

static bool read_cover(struct open_outbox *outbox, struct anchor *anchor, struct error *error) {
    AUTO(PQclear)
    PGresult *row =
        pg_query(outbox->conn, error,
                 "SELECT catch_up_to, covered, covered_until - '0/0', at_rest FROM outboxd.streams"
                 " WHERE table_id = $1",
                 PG_NUMBER(outbox->table->id));

    if (!row)
        return false;
    if (PQntuples(row) == 0)
        return slot_needs_init(outbox->database, &anchor->names, error);
    anchor->was_at_rest = pg_boolean(row, 0, 3);
    anchor->catches_up = pg_text(row, 0, 1) != NULL;
    if (anchor->catches_up) {
        anchor->catch_up_to = pg_integer(row, 0, 0);
        snapshot_parse(&anchor->covered, pg_text(row, 0, 1));
        anchor->covered_until = (uint64_t)pg_integer(row, 0, 2);
    }
    return true;
}

bool anchor_open(struct open_outbox *outbox, struct anchor *anchor, struct error *error) {
    const struct slot_standing *standing = &anchor->standing;

    if (!slot_names_choose(outbox->conn, outbox->database, outbox->table, &anchor->names, error) ||
        !slot_check_columns(outbox->database, outbox->table, error) || !inspect(outbox, anchor, error))
        return false;
    if (standing->loss && !replace_slot(outbox, anchor, error))
        return false;
    pg_close(TAKE(outbox->slot_maker));
    if ((standing->loss || standing->polled) &&
        (!slot_record(outbox->conn, outbox->table, &anchor->names,
                      outbox->database->after_publish != AFTER_KEEP, error) ||
         !anchor_review(outbox, anchor, error)))
        return false;
    anchor->stored = standing->position;
    return read_cover(outbox, anchor, error);
}

bool anchor_review(struct open_outbox *outbox, struct anchor *anchor, struct error *error) {
    if (!inspect(outbox, anchor, error))
        return false;
    if (!anchor->standing.loss && !anchor->standing.polled)
        return true;
    error_set(error, ERROR_SLOT, "slot \"%s\" %s", anchor->names.slot,
              anchor->standing.loss ? anchor->standing.loss : "has events that another instance has polled");
    return error_hint(error, "The relay catches up from the table by itself.");
}

/* An instance that has been taken for dead may come late with its position. And once `init` has recorded
 * other settings, the stream may have passed messages, or left rows unmarked, that they ask for. */
static const char store_sql[] =
    "UPDATE outboxd.streams SET position = '0/0'::pg_lsn + $2::numeric, table_tells = table_tells AND $3, at_rest = $4"
    " WHERE table_id = $1 AND position <= '0/0'::pg_lsn + $2::numeric AND EXISTS (SELECT FROM outboxd.tables"
    "  WHERE id = $1 AND keeps = $5 AND message_prefix IS NOT DISTINCT FROM $6)"
    " RETURNING set_config('synchronous_commit', 'local', true)";

bool anchor_store(struct open_outbox *outbox, struct anchor *anchor, uint64_t position, bool at_rest,
                  struct error *error) {
    const struct database_settings *database = outbox->database;
    struct pg_statement statement = {
        store_sql,
        PG_TEXT_VALUES(PG_NUMBER(outbox->table->id), PG_NUMBER((int64_t)position),
                       anchor->row_missed ? "f" : "t", at_rest ? "t" : "f",
                       database->after_publish == AFTER_KEEP ? "t" : "f", database->message_prefix),
        .often = true};
    AUTO(PQclear) PGresult *stored = pg_run(outbox->conn, &statement, error);

    if (stored && PQntuples(stored) > 0)
        anchor->stored = position;
    return stored != NULL;
}

bool anchor_leave_stream(struct open_outbox *outbox, struct error *error) {
    AUTO(slot_standing_free) struct slot_standing standing = {0};

    if (!slot_read_standing(outbox->conn, outbox->database, outbox->table, &standing, error) ||
        !slot_allows_polling(outbox->database, &standing, error) || !queue_leave_to_outbox(outbox, error) ||
        !pg_execute(outbox->conn, error,
                    "UPDATE outboxd.tables SET polled = true WHERE id = $1 AND NOT polled",
                    PG_NUMBER(outbox->table->id)))
        return false;
    outbox->guard->polled = true;
    return true;
}
