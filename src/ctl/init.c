/* outboxctl init: connect, take the database's lock on setting up, refuse what cannot work while nothing has
 * changed, and then take the steps of setup.h. */
#include "ctl/conninfo.h"
#include "ctl/output.h"
#include "ctl/setup.h"
#include "ctl/user.h"
#include "pg/rights.h"
#include "record/router.h"
#include "settings/checks.h"

#include <poll.h>
#include <stdio.h>
#include <unistd.h>

/* "outboxd" in ASCII. */
#define LOCK_KEY "31372865244919908"

enum {
    LOOK_AGAIN_MS = 50
};

static const char schema_sql[] = {
#include "sql/schema.sql.inc"
};

static const char outbox_sql[] = {
#include "sql/outbox.sql.inc"
};

/* Whom the daemon runs as: found before this process changes user. */
static char *relay_user;

/* Waiting inside the server would hold a snapshot, for which the other run's index build would wait. A pooler
 * keeps no session lock, so there `*guard` holds a transaction open until it is closed. */
static bool take_lock(struct setup *setup, struct pg_conn **guard, struct error *error) {
    const char *sql = "SELECT pg_try_advisory_lock(" LOCK_KEY ")";

    if (!pg_is_direct(setup->conn)) {
        sql = "SELECT pg_try_advisory_xact_lock(" LOCK_KEY ")";
        *guard = ctl_connect_with(setup->conninfo, setup->password, error);
        if (!*guard || !pg_begin(*guard, error))
            return false;
    }
    for (bool first = true;; first = false) {
        AUTO(PQclear) PGresult *taken = pg_command(*guard ? *guard : setup->conn, error, sql);
        if (!taken || pg_boolean(taken, 0, 0))
            return taken != NULL;
        if (first)
            output_note("%s: waiting for another outboxctl init to finish", setup->database->name);
        poll(NULL, 0, LOOK_AGAIN_MS);
    }
}

/* Adds a file of SQL without its last semicolon, and with `old` replaced. */
static void add_file(struct text *sql, const char *file, const char *old, const char *new) {
    for (const char *found; (found = strstr(file, old)); file = found + strlen(old))
        text_format(sql, "%.*s%s", (int)(found - file), file, new);
    const char *end = strrchr(file, ';');
    text_add_bytes(sql, file, end ? (size_t)(end - file) : strlen(file));
}

static PGresult *read_schema_facts(struct setup *setup, const char *schema, struct error *error) {
    return pg_query(
        setup->conn, error,
        "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1), quote_ident($1), datdba::regrole"
        " FROM pg_database WHERE datname = current_database()",
        schema);
}

static bool create_schema(struct setup *setup, struct error *error) {
    static const char statement[] = "CREATE SCHEMA IF NOT EXISTS outboxd;";
    AUTO(PQclear) PGresult *facts = read_schema_facts(setup, "outboxd", error);
    AUTO(text_free) struct text sql = {0};

    if (!facts)
        return false;
    /* Even IF NOT EXISTS takes a right on the database, which the owner of a ready schema may lack. */
    add_file(&sql, schema_sql, statement, pg_boolean(facts, 0, 0) ? "" : statement);
    return setup_apply(setup, error, text_string(&sql), "create the schema outboxd");
}

/* A script has no table to describe yet. */
static bool imagine_table(struct setup *setup, struct error *error) {
    struct table *table = setup->table;

    if (setup->database->pending || setup->database->mark) {
        error_set(error, ERROR_TABLE, "table %s does not exist, but the config has pending or mark for it",
                  table->qualified);
        return error_hint(error, "Correct table in the config, or create the table first.");
    }
    table->order_indexed = true;
    table->marked_columns = must_strdup("published_at");
    return true;
}

static bool create_table(struct setup *setup, struct error *error) {
    const struct table *table = setup->table;
    AUTO(PQclear) PGresult *facts = read_schema_facts(setup, table->schema_name, error);
    AUTO(free) char *name = must_format(" %s (", table->qualified);
    AUTO(text_free) struct text sql = {0};

    if (!facts)
        return false;
    const char *owner = setup->as_admin ? pg_text(facts, 0, 2) : "CURRENT_USER";
    if (!pg_boolean(facts, 0, 0))
        text_format(&sql, "CREATE SCHEMA %s AUTHORIZATION %s;\n", pg_text(facts, 0, 1), owner);
    add_file(&sql, strstr(outbox_sql, "CREATE TABLE"), " outbox (", name);
    if (setup->as_admin)
        text_format(&sql, ";\nALTER TABLE %s OWNER TO %s", table->qualified, owner);
    if (setup->script)
        return imagine_table(setup, error) &&
               setup_apply(setup, error, text_string(&sql), "create table %s", table->qualified);

    /* A config that does not fit the new table was meant for another, and has a slip in its name. */
    bool created = pg_begin(setup->conn, error) &&
                   pg_discard(pg_command(setup->conn, error, text_string(&sql))) &&
                   setup_describe(setup, error) && pg_commit(setup->conn, error);
    if (!created) {
        pg_rollback(setup->conn);
        return error_prefix(error, "table %s does not exist, and could not be created",
                            setup->table->qualified);
    }
    setup_announce(setup, "create table %s%s%s", setup->table->qualified,
                   setup->as_admin ? ", owned by " : "", setup->as_admin ? owner : "");
    return true;
}

static bool check_routes(const struct setup *setup, struct error *error) {
    AUTO(router_free) struct router *router = router_new(setup->database, &setup->table->shape, false, error);

    return router != NULL;
}

/* Changes nothing. */
static bool inspect(struct setup *setup, struct registration *record, struct error *error) {
    setup->table = table_find(setup->conn, setup->database, error);
    if (!setup->table)
        return false;
    if (setup->table->oid == 0)
        return registry_read(setup->conn, setup->table, record, error);
    return setup_describe(setup, error) && check_routes(setup, error) &&
           registry_read(setup->conn, setup->table, record, error) &&
           setup_check_existing(setup, record, error);
}

static bool take_steps(struct setup *setup, struct error *error) {
    struct registration record;

    if (!inspect(setup, &record, error) || !setup_check_predecessor(setup, &record, error) ||
        !setup_check_stream(setup, &record, error))
        return false;
    if (setup->table->oid == 0) {
        /* What was decided for an earlier table of this name does not hold for the new one. */
        record.skip_in_doubt = record.recorded;
        if (!create_table(setup, error) || (!setup->script && !check_routes(setup, error)))
            return false;
    }
    return setup_role(setup, error) && rights_see_all_rows(setup->conn, setup->role, setup->table, error) &&
           (record.has_schema || create_schema(setup, error)) && setup_adopt(setup, &record, error) &&
           setup_index(setup, error) && setup_rights(setup, error) && setup_stream(setup, &record, error);
}

/* Names stay as they are in a file, and are made harmless only for a terminal. */
static void print_script(const struct ctl *ctl, struct text *script, json_object *report) {
    json_set_text(report, "sql", text_string(script));
    if (!ctl->json && !isatty(STDOUT_FILENO)) {
        (void)fputs(text_string(script), stdout);
        return;
    }
    for (char *rest = script->data; rest && *rest;)
        output_line("%s", strsep(&rest, "\n"));
}

static bool set_up(struct ctl *ctl, struct setup *setup, json_object *report, struct error *error) {
    AUTO(pg_close) struct pg_conn *guard = NULL;

    if (setup->script)
        text_add(setup->script,
                 "-- Sets up outboxd, and may run as one transaction. Writers wait while it alters or\n"
                 "-- indexes the outbox; `outboxctl init` does the same without making them wait.\n");
    /* Reading the record may tidy it, which a dry run must undo. */
    bool done = (setup->script ? pg_begin(setup->conn, error) : take_lock(setup, &guard, error)) &&
                take_steps(setup, error);
    pg_rollback(setup->conn);
    if (guard)
        pg_rollback(guard);
    if (!done && strcmp(error->sqlstate, "42501") == 0 && error->kind != ERROR_SLOT &&
        !strstr(error->message, "row-level"))
        error_hint(
            error,
            "Run init as the table's owner or a superuser: with sudo and --as postgres, or with --admin CONNINFO. "
            "With --print, it shows the SQL for someone else to run.");
    if (!done)
        return false;
    json_set_text(report, "table", setup->table->qualified);
    json_set_text(report, "role", setup->role);
    if (setup->script)
        print_script(ctl, setup->script, report);
    else
        output_line("%s: table %s is ready", setup->database->name, setup->table->qualified);
    return true;
}

static bool init_database(struct ctl *ctl, const struct database_settings *database, json_object *report,
                          struct error *error) {
    const char *admin = ctl_option(ctl, "as") ? "" : ctl_option(ctl, "admin");
    const char *predecessor = ctl_option(ctl, "take-over");
    const char *existing = predecessor ? "skip" : ctl_option(ctl, "existing");
    AUTO(free) char *role = conninfo_role(database->conninfo, relay_user);
    AUTO(text_free) struct text script = {0};

    if (admin && !role) {
        error_set(error, ERROR_CONFIG, "the relay's role has no name");
        return error_hint(error, "Add user=NAME to conninfo.");
    }
    AUTO(secret_forget)
    char *conninfo =
        admin ? conninfo_for_admin(database->conninfo, role, admin, error) : must_strdup(database->conninfo);
    const struct secret *password = admin ? NULL : &database->password;
    AUTO(pg_close) struct pg_conn *conn = conninfo ? ctl_connect_with(conninfo, password, error) : NULL;
    AUTO(PQclear) PGresult *self = conn ? pg_query(conn, error, "SELECT current_user") : NULL;
    if (!self)
        return false;

    struct setup setup = {
        .database = database,
        .conn = conn,
        .conninfo = conninfo,
        .password = password,
        .as_admin = admin != NULL,
        .role = admin ? role : pg_text(self, 0, 0),
        .existing = !existing                       ? EXISTING_UNSAID
                    : strcmp(existing, "skip") == 0 ? EXISTING_SKIP
                                                    : EXISTING_PUBLISH,
        .predecessor = predecessor,
        .kafka = &ctl->settings->kafka,
        .script = ctl_option(ctl, "print") ? &script : NULL,
        .changes = json_set_array(report, "changes"),
    };
    bool ready = set_up(ctl, &setup, report, error) && (!predecessor || setup_take_over(&setup, error));
    table_free(setup.table);
    return ready;
}

static int run_init(struct ctl *ctl) {
    const char *as = ctl_option(ctl, "as");
    const char *admin = ctl_option(ctl, "admin");
    const char *existing = ctl_option(ctl, "existing");
    struct error error;

    if (as && admin)
        return ctl_usage_error("give either --as or --admin");
    if (existing && strcmp(existing, "publish") != 0 && strcmp(existing, "skip") != 0)
        return ctl_usage_error("--existing is publish or skip, not \"%s\"", existing);
    if (ctl_option(ctl, "print") && ctl->database_count > 1)
        return ctl_usage_error("--print needs -d, since a script is for one of the config's databases");

    if (ctl_option(ctl, "take-over") && (existing || ctl_option(ctl, "print") || ctl->database_count > 1))
        return ctl_usage_error(
            "--take-over goes with neither --existing nor --print, and with several databases needs -d");

    if (admin && !check_conninfo(admin, &error))
        return ctl_usage_error("--admin: %s", error.message);

    relay_user = user_of_relay();
    /* --admin connects with the caller's own .pgpass and certificates. */
    bool became = as ? user_become(ctl, as, &error) : admin || user_become_service(ctl, &error);
    int status = became ? ctl_each_database(ctl, init_database) : ctl_fail(&error, EXIT_FAULT);
    free(TAKE(relay_user));
    return status;
}

const struct command init_command = {
    .name = "init",
    .summary = "create or adopt the outbox table, and record it as ready",
    .options =
        (const struct command_option[]){
            {"as", "USER", "connect as this system user, and set up the relay's role"},
            {"admin", "CONNINFO", "the same, with an administrator's connection string"},
            {"existing", "publish|skip", "what becomes of the rows that are pending already"},
            {"take-over", "SLOT", "succeed the Debezium connector that reads this slot"},
            {"print", NULL, "change nothing, and show the SQL"},
            {0},
        },
    .keeps_user = true,
    .run = run_init,
};
