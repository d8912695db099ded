#include "ctl/setup.h"

#include "base/clock.h"
#include "ctl/output.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>

enum {
    FIRST_LOCK_WAIT_MS = 50,
    LONGEST_LOCK_WAIT_MS = 400,
    LOOK_AGAIN_MS = 50,
    QUIET_WAIT_MS = 1000,
    WHAT_BYTES = 1024,
};

void setup_announce(struct setup *setup, const char *what, ...) {
    char words[WHAT_BYTES];
    va_list arguments;

    va_start(arguments, what);
    (void)vsnprintf(words, sizeof words, what, arguments);
    va_end(arguments);
    json_object_array_add(setup->changes, json_of_text(words));
    if (setup->script) {
        text_add(setup->script, "\n-- ");
        text_add_printable(setup->script, slice_of(words), sizeof words);
        text_add(setup->script, "\n");
    } else {
        output_line("%s: %s", setup->database->name, words);
    }
}

/* A prepared transaction's locks have no process id, and are listed under a new name. */
static const char users_sql[] =
    "SELECT array_agg(DISTINCT virtualtransaction),"
    "  string_agg(DISTINCT coalesce('process ' || pid, 'a prepared transaction'), ', ')"
    " FROM pg_locks WHERE locktype = 'relation' AND granted AND pid IS DISTINCT FROM pg_backend_pid()"
    "  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    "  AND (relation = $1::oid OR relation IN (SELECT relid FROM pg_partition_tree($1::oid)))"
    "  AND ($2::text[] IS NULL OR virtualtransaction = ANY ($2) OR pid IS NULL)";

bool setup_await_users(struct setup *setup, uint32_t relation, struct error *error) {
    int64_t speak_at_ms = clock_ms() + QUIET_WAIT_MS;
    AUTO(free) char *awaited = NULL;

    for (;; poll(NULL, 0, LOOK_AGAIN_MS)) {
        AUTO(PQclear) PGresult *users = pg_query(setup->conn, error, users_sql, PG_NUMBER(relation), awaited);
        if (!users || !pg_text(users, 0, 0))
            return users != NULL;
        free(awaited);
        awaited = must_strdup(pg_text(users, 0, 0));
        if (clock_ms() < speak_at_ms)
            continue;
        output_note("%s: waiting for open transactions that use table %s: %s", setup->database->name,
                    setup->table->qualified, pg_text(users, 0, 1));
        speak_at_ms = NEVER;
    }
}

bool setup_transact(struct setup *setup, const char *sql, struct error *error) {
    for (int wait_ms = FIRST_LOCK_WAIT_MS;; wait_ms = LESSER(2 * wait_ms, LONGEST_LOCK_WAIT_MS)) {
        AUTO(free) char *script = must_format("SET LOCAL lock_timeout = %d; %s", wait_ms, sql);
        if (pg_begin(setup->conn, error) && pg_discard(pg_command(setup->conn, error, script)) &&
            pg_commit(setup->conn, error))
            return true;
        pg_rollback(setup->conn);
        if (strcmp(error->sqlstate, "55P03") != 0 && strcmp(error->sqlstate, "40P01") != 0)
            return false;
        poll(NULL, 0, 2 * wait_ms);
        if (!setup_await_users(setup, setup->table->oid, error))
            return false;
    }
}

bool setup_apply(struct setup *setup, struct error *error, const char *sql, const char *what, ...) {
    char words[WHAT_BYTES];
    va_list arguments;

    va_start(arguments, what);
    (void)vsnprintf(words, sizeof words, what, arguments);
    va_end(arguments);
    if (!setup->script && !setup_transact(setup, sql, error))
        return error_prefix(error, "could not %s", words);
    setup_announce(setup, "%s", words);
    if (setup->script)
        text_format(setup->script, "%s;\n", sql);
    return true;
}

bool setup_describe(struct setup *setup, struct error *error) {
    struct table *table = table_describe(setup->conn, setup->database, error);

    if (!table)
        return false;
    table_free(setup->table);
    setup->table = table;
    return true;
}
