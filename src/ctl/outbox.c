#include "ctl/outbox.h"

#include "ctl/output.h"

enum {
    SILENCE_MS = 20 * 1000
};

bool outbox_open(struct outbox *outbox, const struct database_settings *database, enum pg_purpose purpose,
                 struct error *error) {
    struct pg_target brief = {
        .conninfo = database->conninfo,
        .password = &database->password,
        .application_name = "outboxctl",
        .purpose = PG_RELAY,
        .silence_ms = SILENCE_MS,
    };

    outbox->database = database;
    outbox->conn = purpose == PG_RELAY ? pg_connect(&brief, error) : ctl_connect(database, error);
    outbox->table = outbox->conn ? table_open(outbox->conn, database, error) : NULL;
    if (outbox->table)
        pg_print_number(outbox->id, outbox->table->id);
    return outbox->table != NULL;
}

void outbox_close_at(struct outbox *outbox) {
    table_free(outbox->table);
    pg_close(outbox->conn);
}

bool outbox_note_if_still(const struct outbox *outbox, struct error *error) {
    const char *name = outbox->database->name;
    AUTO(PQclear)
    PGresult *facts =
        pg_query(outbox->conn, error,
                 "SELECT paused, EXISTS (SELECT FROM outboxd.instances"
                 " WHERE table_id = $1 AND expires_at > now()) FROM outboxd.tables WHERE id = $1",
                 outbox->id);

    if (!facts || PQntuples(facts) == 0)
        return facts != NULL;
    if (pg_boolean(facts, 0, 0))
        output_note("%s: the flow is paused. To go on, run: outboxctl -d %s resume", name, name);
    if (!pg_boolean(facts, 0, 1))
        output_note("%s: no instance is running. To start one, run: systemctl start outboxd", name);
    return true;
}

bool outbox_not_held(const char *id, struct error *error) {
    error_set(error, ERROR_EVENT_HELD, "no held event has the id \"%s\"", id);
    return error_hint(error,
                      "It may have been published since. To list the held events, run: outboxctl held");
}

void outbox_explain_holds(const struct database_settings *database, int64_t count, struct error *words) {
    error_set(words, ERROR_EVENT_HELD, "%s aggregate%s held behind an event that Kafka did not take",
              COUNT_TEXT(count), count == 1 ? " is" : "s are");
    error_hint(words, "For the causes and remedies, run: outboxctl -d %s held", database->name);
}
