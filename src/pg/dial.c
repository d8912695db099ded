/* libpq's non-blocking connect still blocks on name lookup, and has no time-out for each host of
 * several. So the blocking call runs as an errand. */
#include "pg/dial.h"

#include "base/clock.h"
#include "base/thread.h"
#include "pg/hosts.h"

#include <ctype.h>

enum {
    DIAL_MS = 60 * 1000
};

struct dial {
    char *conninfo;
    char *password;
    char *user;
    char *application_name;
    bool replication;
    PGconn *conn;
};

static void dial_free(void *context) {
    struct dial *dial = context;

    PQfinish(dial->conn);
    secret_forget(dial->conninfo);
    secret_forget(dial->password);
    free(dial->user);
    free(dial->application_name);
    free(dial);
}

static void dial_run(void *context) {
    struct dial *dial = context;
    struct hosts hosts = hosts_in_turn(dial->conninfo);
    /* The conninfo overrides what stands before it, and is overridden by what follows. */
    const char *options[][2] = {
        {"connect_timeout", "4"},
        {"target_session_attrs", "read-write"},
        {"keepalives_idle", "10"},
        {"keepalives_interval", "5"},
        {"keepalives_count", "3"},
        {"fallback_application_name", dial->application_name},
        {"dbname", dial->conninfo},
        {"host", hosts.host},
        {"hostaddr", hosts.hostaddr},
        {"port", hosts.port},
        {"user", dial->user},
        {"password", dial->password},
        {"client_encoding", dial->replication ? "SQL_ASCII" : "UTF8"},
        {"replication", dial->replication ? "database" : NULL},
    };
    const char *keywords[COUNT_OF(options) + 1] = {0};
    const char *values[COUNT_OF(options) + 1] = {0};

    for (size_t i = 0; i < COUNT_OF(options); i++) {
        keywords[i] = options[i][0];
        values[i] = options[i][1];
    }
    dial->conn = must(PQconnectdbParams(keywords, values, 1));
    hosts_free(&hosts);
    if (PQstatus(dial->conn) == CONNECTION_OK)
        hosts_remember(dial->conninfo, dial->conn);
}

/* libpq ends some sentences with a line break alone. */
static bool starts_sentence(const struct text *line, char gap) {
    return gap != ' ' && line->size > 0 && !strchr(".?:;,", line->data[line->size - 1]);
}

char *pg_one_line(const char *message) {
    struct text line = {0};

    for (const char *at = message; *at; at++)
        if (!isspace((unsigned char)*at))
            text_add_bytes(&line, at, 1);
        else if (at[1] && !isspace((unsigned char)at[1]))
            text_add(&line, starts_sentence(&line, *at) ? "; " : " ");
    if (line.size > 0 && line.data[line.size - 1] == '.')
        text_truncate(&line, line.size - 1);
    return text_take(&line);
}

static void explain(PGconn *conn, struct error *error) {
    AUTO(free) char *cause = pg_one_line(PQerrorMessage(conn));

    error_set(error, ERROR_DATABASE_CONNECTION, "could not connect to PostgreSQL: %s", cause);
    if (strstr(cause, "role \"") && strstr(cause, "does not exist"))
        error_hint(error, "To create the role, run: sudo outboxctl init --as postgres");
    else if (PQconnectionNeedsPassword(conn) || strstr(cause, "password authentication"))
        error_hint(error, "Check the user in conninfo, and its password or password_file. "
                          "If the role does not exist yet, run: sudo outboxctl init --as postgres");
    else if (strstr(cause, "pg_hba.conf") || strstr(cause, "authentication failed"))
        error_hint(error, "Allow this user and host in the server's pg_hba.conf.");
    else if (strstr(cause, "walsender") || strstr(cause, "start WAL sender"))
        error_hint(error,
                   "The role needs REPLICATION. To grant that, run: sudo outboxctl init --as postgres");
    else if (strstr(cause, "max_wal_senders"))
        error_hint(error, "Raise max_wal_senders, and restart PostgreSQL.");
    else if (strstr(cause, "parameter: replication"))
        error_hint(error, "This pooler carries no replication stream: name the server itself in conninfo.");
    else if (strstr(cause, "read-only"))
        error_hint(error, "The relay needs the primary. List every candidate in conninfo: host=db1,db2");
    else if (strstr(cause, "database \"") && strstr(cause, "does not exist"))
        error_hint(error, "Check dbname in conninfo.");
    else if (strstr(cause, "too many") || strstr(cause, "slots are reserved"))
        error_hint(error, "Raise the server's or the role's connection limit.");
    else
        error_hint(error, "Check that the server is running, and that conninfo names it.");
}

PGconn *pg_dial(const struct pg_target *target, struct error *error) {
    bool has_password = target->password && secret_is_set(target->password);

    char *password = has_password ? secret_fetch(target->password, error) : NULL;
    if (has_password && !password)
        return NULL;

    struct dial *dial = must_malloc(sizeof *dial);
    *dial = (struct dial){
        .conninfo = must_strdup(target->conninfo),
        .password = password,
        .user = target->user ? must_strdup(target->user) : NULL,
        .application_name = must_strdup(target->application_name ? target->application_name : "outboxd"),
        .replication = target->purpose == PG_REPLICATION,
    };
    if (!thread_errand(dial_run, dial_free, dial, clock_ms() + DIAL_MS)) {
        error_set(error, ERROR_DATABASE_CONNECTION, "could not connect to PostgreSQL: timed out");
        error_hint(error, "Check that this host can look up the names in conninfo.");
        return NULL;
    }

    PGconn *conn = NULL;
    if (PQstatus(dial->conn) == CONNECTION_OK)
        conn = TAKE(dial->conn);
    else
        explain(dial->conn, error);
    dial_free(dial);
    return conn;
}
