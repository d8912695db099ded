/* outboxctl check: follows an event's way from the table to its topic, as the relay's role and user. */
#include "ctl/check.h"

#include "ctl/outbox.h"
#include "ctl/output.h"
#include "ctl/user.h"

#include <stdarg.h>
#include <stdio.h>

#define FINDING_FORMAT "  %-7s  %-11s  %s"

static struct kafka_checker *kafka_checker;

static void add_finding(struct check *check, const char *verdict, const char *subject, const char *message,
                        const char *hint) {
    json_object *finding = json_append_object(check->findings);

    json_set_text(finding, "subject", subject);
    json_set_text(finding, "verdict", verdict);
    json_set_text(finding, "message", message);
    json_set_text(finding, "hint", hint);
    output_line(FINDING_FORMAT, verdict, subject, message);
    if (*hint)
        output_line(FINDING_FORMAT, "", "", hint);
}

void check_pass(struct check *check, const char *subject, const char *format, ...) {
    char message[2048];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    add_finding(check, "ok", subject, message, "");
}

void check_warn(struct check *check, const char *subject, const struct error *error) {
    add_finding(check, "warning", subject, error->message, error->hint);
}

void check_fail(struct check *check, const char *subject, const struct error *error) {
    add_finding(check, "fault", subject, error->message, error->hint);
    check->faults++;
}

void check_password_file(struct check *check, const struct secret *secret) {
    struct error error;

    if (!secret->fetched || user_is_given_file(secret->file))
        return;
    error_set(&error, ERROR_SECRET, "root can read password_file \"%s\", but user " SERVICE_USER " cannot",
              secret->file);
    error_hint(&error,
               "Give it the group " SERVICE_USER " and mode 0640, or pass it as a systemd credential.");
    check_fail(check, "password", &error);
}

static struct pg_conn *check_connection(struct check *check, const struct database_settings *database) {
    struct error error;
    AUTO(pg_close) struct pg_conn *conn = ctl_connect(database, &error);
    AUTO(PQclear)
    PGresult *facts =
        conn
            ? pg_query(
                  conn, &error,
                  "SELECT split_part(current_setting('server_version'), ' ', 1), current_database(), current_user")
            : NULL;

    check_password_file(check, &database->password);
    if (!facts) {
        check_fail(check, "database", &error);
        return NULL;
    }
    check_pass(check, "database", "%s on PostgreSQL %s, as role %s%s", pg_text(facts, 0, 1),
               pg_text(facts, 0, 0), pg_text(facts, 0, 2), pg_is_direct(conn) ? "" : ", through a pooler");
    return TAKE(conn);
}

/* Only sending an event shows that it is too large, or that its topic may not be written to. */
static void check_holds(struct check *check, struct pg_conn *conn, const struct database_settings *database,
                        const struct table *table) {
    struct error error;
    AUTO(PQclear)
    PGresult *holds = pg_query(conn, &error, "SELECT count(*) FROM outboxd.holds WHERE table_id = $1",
                               PG_NUMBER(table->id));

    if (!holds) {
        check_fail(check, "holds", &error);
    } else if (pg_integer(holds, 0, 0) > 0) {
        outbox_explain_holds(database, pg_integer(holds, 0, 0), &error);
        check_warn(check, "holds", &error);
    }
}

static bool check_database(struct ctl *ctl, const struct database_settings *database, json_object *report,
                           struct error *error) {
    struct check check = {.findings = json_set_array(report, "findings")};
    AUTO(topics_free) struct topics topics = {0};

    (void)error;
    if (database != ctl->databases)
        output_blank_line();
    output_line("%s", database->name);
    AUTO(pg_close) struct pg_conn *conn = check_connection(&check, database);
    AUTO(table_free) struct table *table = conn ? check_table(&check, conn, database) : NULL;
    if (conn)
        check_stream(&check, conn, database, table);
    check_routes(&check, conn, database, table, &topics);
    check_cluster(&check, kafka_checker, &topics);
    if (table)
        check_holds(&check, conn, database, table);
    return check.faults == 0;
}

static int run_check(struct ctl *ctl) {
    kafka_checker = kafka_checker_new(&ctl->settings->kafka);
    int status = ctl_each_database(ctl, check_database);
    kafka_checker_free(TAKE(kafka_checker));
    return status;
}

const struct command check_command = {
    .name = "check",
    .summary = "test the table, the rights, the brokers and the topics",
    .run = run_check,
};
