#include "ctl/conninfo.h"
#include "ctl/output.h"
#include "ctl/setup.h"
#include "pg/rights.h"

/* Adds the relay's password, hashed here so that the server's log cannot show it. What a password_command
 * prints is likely a token that soon expires, and is left out. */
static bool add_password(struct setup *setup, struct text *sql, struct error *error) {
    const struct database_settings *database = setup->database;
    AUTO(secret_forget)
    char *password = database->password.file ? secret_fetch(&database->password, error)
                                             : conninfo_value(database->conninfo, "password");

    if (!password)
        return !database->password.file;
    char *hash = PQencryptPasswordConn(pg_raw(setup->conn), password, setup->role, "scram-sha-256");
    if (!hash)
        return error_set(error, ERROR_SYSTEM, "could not hash the password of role \"%s\"", setup->role);
    AUTO(free) char *literal = pg_quote_literal(hash);
    PQfreemem(hash);
    text_format(sql, " PASSWORD %s", literal);
    return true;
}

bool setup_role(struct setup *setup, struct error *error) {
    AUTO(PQclear)
    PGresult *found = pg_query(setup->conn, error, "SELECT FROM pg_roles WHERE rolname = $1", setup->role);
    AUTO(free) char *role = pg_quote_identifier(setup->role);
    AUTO(text_free) struct text sql = {0};

    if (!found || PQntuples(found) > 0)
        return found != NULL;
    text_format(&sql, "CREATE ROLE %s LOGIN", role);
    if (!setup->script && !add_password(setup, &sql, error))
        return false;
    /* Roles belong to the cluster, so a run on another database may have been quicker. */
    return setup_apply(setup, error, text_string(&sql), "create role %s%s", role,
                       setup->script ? " (set its password yourself, if it needs one)" : "") ||
           strcmp(error->sqlstate, "42710") == 0 || strcmp(error->sqlstate, "23505") == 0;
}

/* Returns the statements, or "" if none is needed. */
static char *missing_grants(struct setup *setup, struct error *error) {
    AUTO(PQclear)
    PGresult *missing = rights_missing(setup->conn, setup->role, setup->database, setup->table, error);
    struct text sql = {0};

    if (!missing)
        return NULL;
    for (int row = 0; row < PQntuples(missing); row++)
        text_format(&sql, "%s%s", row == 0 ? "" : setup->script ? ";\n" : "; ", pg_text(missing, row, 0));
    return text_take(&sql);
}

bool setup_rights(struct setup *setup, struct error *error) {
    AUTO(free) char *grants = missing_grants(setup, error);

    if (!grants || !*grants)
        return grants != NULL;
    if (!setup_apply(setup, error, grants, "grant role \"%s\" what the relay needs", setup->role))
        return false;
    if (setup->script)
        return true;

    /* A GRANT that the grantor may not make can end with a mere warning. */
    AUTO(free) char *left = missing_grants(setup, error);
    if (!left || !*left)
        return left != NULL;
    error_set(error, ERROR_NEEDS_INIT, "permission denied: role \"%s\" still needs %s", setup->role, left);
    return error_hint(
        error,
        "Run init as the objects' owner or a superuser: with sudo and --as postgres, or with --admin CONNINFO.");
}
