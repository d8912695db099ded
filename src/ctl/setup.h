/* setup.h: the steps of `init`, and the way in which they change a database.
 *
 * Each step looks at what is there and adds what is missing, so a run may be repeated, or cut short at any
 * point. With --print, a step adds its SQL to a script instead. */
#pragma once

#include "ctl/command.h"
#include "pg/registry.h"
#include "pg/table.h"

enum existing {
    EXISTING_UNSAID,
    EXISTING_PUBLISH,
    EXISTING_SKIP,
};

struct setup {
    const struct database_settings *database;
    struct pg_conn *conn;
    const char *conninfo; /* how `conn` was made */
    const struct secret *password;
    bool as_admin;    /* --as or --admin: `conn` is not the relay's role */
    const char *role; /* the relay's */
    enum existing existing;
    const char *predecessor; /* the slot that --take-over names, or NULL */
    const struct kafka_settings *kafka;
    struct text *script;  /* with --print; else NULL */
    json_object *changes; /* what was done, in words */
    struct table *table;  /* with --print, as it will be */
};

/* Runs `sql` as one transaction, or adds it to the script. It never waits long for a lock, since the
 * application would queue behind it: it tries again once the table's users have moved on. `sql` has no
 * final semicolon. `what` starts with a verb, as in "create table x". */
bool setup_apply(struct setup *setup, struct error *error, const char *sql, const char *what, ...)
    PRINTF_LIKE(4);

/* The same, for a part of a change that is announced as a whole, and never for a script. */
bool setup_transact(struct setup *setup, const char *sql, struct error *error);

/* Tells the user of a change that has been made. */
void setup_announce(struct setup *setup, const char *what, ...) PRINTF_LIKE(2);

/* Waits for the transactions that now hold a lock on the relation or its partitions, and names them if that
 * takes a while. */
bool setup_await_users(struct setup *setup, uint32_t relation, struct error *error);

/* Reads the table again after a change. */
bool setup_describe(struct setup *setup, struct error *error);

/* setup_adopt.c: the order column, the rows that were there before, and the record. */
bool setup_adopt(struct setup *setup, const struct registration *record, struct error *error);

/* Says whether setup_adopt() has what it needs from the user, before anything is changed. */
bool setup_check_existing(struct setup *setup, const struct registration *record, struct error *error);

/* setup_number.c: numbers the pending rows that are older than the order column. */
bool setup_number(struct setup *setup, struct error *error);

/* setup_index.c: the index over pending rows and, for `retention`, the one over published rows. */
bool setup_index(struct setup *setup, struct error *error);

/* setup_role.c: the relay's role, and then its rights. */
bool setup_role(struct setup *setup, struct error *error);
bool setup_rights(struct setup *setup, struct error *error);

/* setup_stream.c: refuses a source that cannot work, before anything is changed; and sets up "wal". */
bool setup_check_stream(struct setup *setup, const struct registration *record, struct error *error);
bool setup_stream(struct setup *setup, const struct registration *record, struct error *error);

/* setup_takeover.c: refuses a --take-over that cannot work, before anything is changed; and, as the last
 * step, waits for the predecessor and lets events flow. */
bool setup_check_predecessor(struct setup *setup, const struct registration *record, struct error *error);
bool setup_take_over(struct setup *setup, struct error *error);
