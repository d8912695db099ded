#include "ctl/command.h"

#include "ctl/output.h"

#include <stdarg.h>
#include <stdio.h>
#include <sysexits.h>

const char *ctl_option(const struct ctl *ctl, const char *name) {
    for (size_t i = ctl->option_count; i-- > 0;)
        if (strcmp(ctl->options[i].name, name) == 0)
            return ctl->options[i].value;
    return NULL;
}

long ctl_count_option(const struct ctl *ctl, const char *name, long fallback, long most) {
    const char *value = ctl_option(ctl, name);
    char *end = NULL;

    if (!value)
        return fallback;
    long count = strtol(value, &end, 10);
    return *end || count < 1 || count > most ? 0 : count;
}

int ctl_usage_error(const char *format, ...) {
    struct error error;
    char message[sizeof error.message];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    error_set(&error, ERROR_CONFIG, "%s", message);
    error_hint(&error, "See: outboxctl --help");
    output_error(NULL, &error);
    return EX_USAGE;
}

int ctl_fail(const struct error *error, int status) {
    json_object *document = must(json_object_new_object());

    output_error(NULL, error);
    json_set_boolean(document, "ok", false);
    json_object_object_add(document, "error", json_of_error(error));
    output_json(document);
    return status;
}

int ctl_each_database(struct ctl *ctl, database_visitor *visit) {
    json_object *document = must(json_object_new_object());
    json_object *reports = must(json_object_new_array());
    bool all_good = true;

    for (size_t i = 0; i < ctl->database_count; i++) {
        const struct database_settings *database = &ctl->databases[i];
        json_object *report = json_append_object(reports);
        struct error error = {0};

        json_set_text(report, "name", database->name);
        bool good = visit(ctl, database, report, &error);
        progress_end();
        json_set_boolean(report, "ok", good);
        if (!good && error.kind != ERROR_NONE) {
            output_error(database->name, &error);
            json_object_object_add(report, "error", json_of_error(&error));
        }
        all_good &= good;
    }
    json_set_boolean(document, "ok", all_good);
    json_object_object_add(document, "databases", reports);
    output_json(document);
    return all_good ? EXIT_GOOD : EXIT_FAULT;
}

struct pg_conn *ctl_connect_with(const char *conninfo, const struct secret *password, struct error *error) {
    struct pg_target target = {
        .conninfo = conninfo,
        .password = password,
        .application_name = "outboxctl",
        .purpose = PG_ADMIN,
    };
    struct pg_conn *conn = pg_connect(&target, error);
    struct error ignored;

    /* Servers on some systems cannot do this. Their statements just run to the end. */
    if (conn && pg_is_direct(conn))
        pg_execute(conn, &ignored, "SET client_connection_check_interval = '500ms'");
    return conn;
}

struct pg_conn *ctl_connect(const struct database_settings *database, struct error *error) {
    return ctl_connect_with(database->conninfo, &database->password, error);
}
