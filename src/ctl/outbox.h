/* outbox.h: a table that `init` has made ready, opened for a command that operates it. */
#pragma once

#include "ctl/command.h"
#include "pg/table.h"

/* Starts zeroed. */
struct outbox {
    const struct database_settings *database;
    struct pg_conn *conn;
    struct table *table;
    char id[24]; /* the table's, as a parameter */
};

/* With PG_RELAY, a silent server or a lock soon becomes an error. */
bool outbox_open(struct outbox *outbox, const struct database_settings *database, enum pg_purpose purpose,
                 struct error *error);
void outbox_close_at(struct outbox *outbox);

/* Tells the user if nothing will act on a change for now: the flow is paused, or no instance is alive. */
bool outbox_note_if_still(const struct outbox *outbox, struct error *error);

/* Sets the error for an id that no hold has, and returns false. */
bool outbox_not_held(const char *id, struct error *error);

/* Words `count` holds, and where to learn more. */
void outbox_explain_holds(const struct database_settings *database, int64_t count, struct error *words);
