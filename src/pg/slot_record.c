/* outboxd.streams ties a slot to its table. The slot is trusted only while the two agree. */
#include "pg/slot.h"

/* Of the table whose oid is $3, in the publication named `publication`. */
#define MEMBERSHIP_SQL                                                                                       \
    "(SELECT ARRAY[$3::oid, coalesce((SELECT r.oid FROM pg_publication_rel r"                                \
    " WHERE prpubid = p.oid AND prrelid = $3), p.oid)]"                                                      \
    " FROM pg_publication p WHERE pubname = publication)"

/* One statement, so that the newest pending row is the newest that the snapshot sees. */
static const char record_format[] =
    "WITH anchor AS (SELECT confirmed_flush_lsn AS position, $5::text AS publication FROM pg_replication_slots"
    "  WHERE slot_name = $4::text AND confirmed_flush_lsn IS NOT NULL),"
    " rewound AS (UPDATE outboxd.tables SET polled = false, rewinds = rewinds + 1"
    "  WHERE schema_name = $1 AND table_name = $2 AND EXISTS (SELECT FROM anchor) RETURNING id)"
    " INSERT INTO outboxd.streams"
    "  (table_id, slot, publication, membership, position, catch_up_to, covered, covered_until)"
    " SELECT id, $4, publication, " MEMBERSHIP_SQL ", position, %s FROM rewound, anchor"
    " ON CONFLICT (table_id) DO UPDATE SET slot = excluded.slot, publication = excluded.publication,"
    "  membership = excluded.membership, position = excluded.position, catch_up_to = excluded.catch_up_to,"
    "  covered = excluded.covered, covered_until = excluded.covered_until, table_tells = true, at_rest = true"
    " RETURNING true";

bool slot_record(struct pg_conn *conn, const struct table *table, const struct slot_names *names,
                 bool catch_up, struct error *error) {
    AUTO(free)
    char *cover = catch_up
                      ? must_format("coalesce((SELECT %s FROM %s WHERE %s ORDER BY %s DESC LIMIT 1), 0),"
                                    " pg_current_snapshot(), pg_current_wal_insert_lsn()",
                                    table->order_sql, table->qualified, table->pending_sql, table->order_sql)
                      : must_strdup("NULL, NULL, NULL");
    AUTO(free) char *sql = must_format(record_format, cover);
    AUTO(PQclear)
    PGresult *recorded = pg_query(conn, error, sql, table->schema_name, table->table_name,
                                  PG_NUMBER(table->oid), names->slot, names->publication);

    if (!recorded || PQntuples(recorded) > 0)
        return recorded != NULL;
    error_set(error, ERROR_SLOT, "slot \"%s\" was dropped before it could be recorded", names->slot);
    return error_hint(error, "Run: outboxctl init");
}

enum field {
    SLOT,
    PUBLICATION,
    POSITION,
    SAME_MEMBERSHIP,
    TABLE_TELLS,
    MESSAGE_PREFIX,
    POLLED,
    ELSEWHERE,
};

static const char standing_sql[] =
    "SELECT slot, publication, position - '0/0', membership = " MEMBERSHIP_SQL ", table_tells,"
    "  message_prefix, polled, EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = slot"
    "   AND database <> current_database())"
    " FROM outboxd.streams JOIN outboxd.tables t ON t.id = table_id WHERE schema_name = $1 AND table_name = $2";

static const char *find_loss(struct slot_standing *standing, const PGresult *record) {
    if (standing->facts.state == SLOT_MISSING)
        return "is gone: it was dropped, or left behind in a failover";
    if (standing->facts.state == SLOT_INVALID)
        return "was invalidated by the server";
    if (!pg_boolean(record, 0, SAME_MEMBERSHIP) || standing->position == 0)
        return "has a gap: it was being replaced, or the table was swapped or out of its publication";
    standing->is_ahead = standing->facts.confirmed_lsn > standing->position;
    if (standing->facts.confirmed_lsn == 0 || standing->is_ahead)
        return "is not where outboxd left it: something else has read it, or a failover undid outboxd's record";
    return NULL;
}

static const char *find_doubt(const struct database_settings *database, const PGresult *record) {
    if (database->after_publish == AFTER_KEEP)
        return "\"keep\" leaves no mark on published rows";
    if (pg_text(record, 0, MESSAGE_PREFIX))
        return "logical messages have no rows";
    return pg_boolean(record, 0, TABLE_TELLS) ? NULL : "some of its events leave no pending row";
}

bool slot_read_standing(struct pg_conn *conn, const struct database_settings *database,
                        const struct table *table, struct slot_standing *standing, struct error *error) {
    *standing = (struct slot_standing){0};
    /* The position is read again after the slot: a running relay moves it first, and then the slot. */
    for (bool inspected = false;; inspected = true) {
        AUTO(PQclear)
        PGresult *record =
            pg_query(conn, error, standing_sql, table->schema_name, table->table_name, PG_NUMBER(table->oid));
        if (!record || PQntuples(record) == 0)
            return record != NULL;
        if (inspected || pg_boolean(record, 0, ELSEWHERE)) {
            standing->recorded = true;
            standing->names.slot = must_strdup(pg_text(record, 0, SLOT));
            standing->names.publication = must_strdup(pg_text(record, 0, PUBLICATION));
            standing->position = (uint64_t)pg_integer(record, 0, POSITION);
            standing->loss = find_loss(standing, record);
            standing->doubt = find_doubt(database, record);
            if (pg_text(record, 0, MESSAGE_PREFIX))
                standing->message_prefix = must_strdup(pg_text(record, 0, MESSAGE_PREFIX));
            standing->polled = pg_boolean(record, 0, POLLED);
            return true;
        }
        if (!slot_inspect(conn, pg_text(record, 0, SLOT), &standing->facts, error))
            return false;
    }
}

void slot_standing_free(struct slot_standing *standing) {
    slot_names_free(&standing->names);
    free(TAKE(standing->message_prefix));
}

bool slot_needs_init(const struct database_settings *database, const struct slot_names *names,
                     struct error *error) {
    error_set(error, ERROR_NEEDS_INIT,
              "the table is not set up for source = \"wal\" with slot \"%s\" and publication \"%s\"%s%s",
              names->slot, names->publication,
              database->message_prefix ? ", and message_prefix " : ", without message_prefix",
              database->message_prefix ? database->message_prefix : "");
    return error_hint(
        error,
        "If the config has changed since it was loaded, reload. Else run: sudo outboxctl -d %s init --as postgres (or with --admin CONNINFO).",
        database->name);
}

bool slot_allows_streaming(const struct database_settings *database, const struct slot_standing *standing,
                           const struct slot_names *names, struct error *error) {
    if (standing->recorded && standing->loss && standing->doubt) {
        error_set(error, ERROR_SLOT_LOST,
                  "slot \"%s\" %s. The table cannot tell which events it held, since %s",
                  standing->names.slot, standing->loss, standing->doubt);
        return error_hint(error, "To go on without those events, run: outboxctl -d %s slot reset",
                          database->name);
    }
    bool same_names =
        standing->recorded && strcmp(standing->names.publication, names->publication) == 0 &&
        (standing->facts.state == SLOT_MISSING || strcmp(standing->names.slot, names->slot) == 0);
    return (same_names &&
            slice_equal(slice_of(standing->message_prefix), slice_of(database->message_prefix))) ||
           slot_needs_init(database, names, error);
}

bool slot_allows_polling(const struct database_settings *database, const struct slot_standing *standing,
                         struct error *error) {
    if (!standing->recorded || !standing->doubt)
        return true;
    error_set(error, ERROR_SLOT_LOST, "polling would miss events that slot \"%s\" has had, since %s",
              standing->names.slot, standing->doubt);
    return error_hint(
        error,
        "Keep source = \"wal\". Or have the application leave a pending row for every event, let "
        "the stream drain, and run: outboxctl -d %s slot drop",
        database->name);
}

bool slot_check_unused(const struct database_settings *database, const struct slot_standing *standing,
                       struct error *error) {
    if (!standing->recorded || standing->facts.state == SLOT_MISSING)
        return true;
    error_set(error, ERROR_SLOT_UNUSED,
              "slot \"%s\" is left from source = \"wal\", and makes the server keep WAL that nothing reads",
              standing->names.slot);
    return error_hint(error, "Once no instance streams any more, run: outboxctl -d %s slot drop",
                      database->name);
}
