#include "settings/checks.h"

#include "settings/template.h"

#include <stdint.h>

static bool is_port(const char *text) {
    long port = strtol(text, NULL, 10);

    return text[strspn(text, "0123456789")] == '\0' && port >= 1 && port <= UINT16_MAX;
}

/* What follows the host's colon, or NULL. */
static const char *port_of(const char *address) {
    const char *colon = strrchr(address, ':');

    return colon && !strchr(colon, ']') ? colon + 1 : NULL;
}

bool check_listen(const char *value, struct error *error) {
    const char *port = port_of(value);

    if (port && is_port(port) && value[0] != ':' && !strpbrk(value, "/ "))
        return true;
    error_set(error, ERROR_CONFIG, "\"listen\" must be host:port, not \"%s\"", value);
    return error_hint(error, "For example \"127.0.0.1:9477\", \"[::1]:9477\" or \"0.0.0.0:9477\".");
}

/* The value is not repeated: a URL may hold a password. */
bool check_brokers(const char *value, struct error *error) {
    AUTO(free) char *list = must_strdup(value);
    char *rest = NULL;
    bool valid = value[strspn(value, ", ")] != '\0';

    for (char *broker = strtok_r(list, ", ", &rest); broker; broker = strtok_r(NULL, ", ", &rest)) {
        const char *scheme_end = strstr(broker, "://");
        const char *address = scheme_end ? scheme_end + 3 : broker;
        const char *port = port_of(address);
        valid = valid && !strpbrk(address, "@;=/") && (!port || is_port(port));
    }
    if (valid)
        return true;
    error_set(error, ERROR_CONFIG, "\"brokers\" must be host:port, or several with commas between them");
    return error_hint(error, "For example \"kafka1:9092,kafka2:9092\".");
}

bool check_name(const char *value, struct error *error) {
    AUTO(text_free) struct text printable = {0};

    text_add_printable(&printable, slice_of(value), SIZE_MAX);
    return strcmp(text_string(&printable), value) == 0 ||
           error_set(error, ERROR_CONFIG, "the name \"%s\" has a control character", value);
}

bool check_slot(const char *value, struct error *error) {
    if (value[strspn(value, "abcdefghijklmnopqrstuvwxyz0123456789_")] == '\0')
        return true;
    error_set(error, ERROR_CONFIG, "\"%s\" is not a valid name for a slot", value);
    return error_hint(error, "PostgreSQL allows lower-case letters, digits and underscores.");
}

bool check_template(const char *value, struct error *error) {
    enum template_token token = TEMPLATE_LITERAL;
    struct slice text;

    for (const char *rest = value; token != TEMPLATE_END && token != TEMPLATE_BROKEN;)
        token = template_next(&rest, &text);
    if (token == TEMPLATE_END)
        return true;
    error_set(error, ERROR_CONFIG, "the template \"%s\" has a \"${\" without a name and a \"}\"", value);
    return error_hint(error, "Write ${name} for a value, or $${ for the two characters themselves.");
}

bool check_topic(const char *value, struct error *error) {
    AUTO(text_free) struct text shortest = {0};
    enum template_token token = TEMPLATE_END;
    struct slice text;

    if (!check_template(value, error))
        return false;
    for (const char *rest = value; (token = template_next(&rest, &text)) != TEMPLATE_END;) {
        text = token == TEMPLATE_NAME ? slice_of("x") : text;
        text_add_bytes(&shortest, text.data, text.size);
    }
    if (topic_valid(text_slice(&shortest)))
        return true;
    error_set(error, ERROR_CONFIG, "\"%s\" can never give a valid topic", value);
    return error_hint(error, TOPIC_RULE " A value is written ${name}.");
}

bool check_header(const struct pair *header, struct error *error) {
    static const char *const fixed[] = {"id", "source", "event_type", "aggregate_type"};

    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        if (strcmp(header->name, fixed[i]) == 0) {
            error_set(error, ERROR_CONFIG, "a route cannot replace the header \"%s\"", header->name);
            return error_hint(error, "Choose another name.");
        }
    return check_template(header->value, error);
}

/* Blames `member`; the error is already set. */
static const char *blame(const char *member, struct error *error, const char *hint) {
    error_hint(error, "%s", hint);
    return member;
}

const char *check_secret(const struct secret *secret, bool given_inline, struct error *error) {
    const char *member = secret->command ? "password_command" : "password_file";

    if (secret->file && secret->command)
        error_set(error, ERROR_CONFIG, "both \"password_file\" and \"password_command\" are set");
    else if (secret_is_set(secret) && given_inline)
        error_set(error, ERROR_CONFIG, "\"%s\" is set, and so is a password in this file", member);
    else
        return NULL;
    return blame(member, error, "Remove one of them.");
}

static bool matches_all(const char *pattern) {
    return !pattern || pattern[strspn(pattern, "*")] == '\0';
}

const char *check_route(const void *group, size_t earlier, struct error *error) {
    const struct route_settings *route = group;

    if (earlier > 0 && matches_all(route[-1].aggregate_type) && matches_all(route[-1].event_type)) {
        error_set(error, ERROR_CONFIG, "no event can take this route: the one before it matches them all");
        return blame("", error, "The first match wins, so put the most general route last.");
    }
    for (size_t i = 0; route->format == FORMAT_CLOUDEVENTS && i < route->header_count; i++) {
        const char *name = route->headers[i].name;
        if (strcmp(name, "ce_id") == 0 || strcmp(name, "ce_specversion") == 0) {
            error_set(error, ERROR_CONFIG, "a route cannot replace the header \"%s\"", name);
            return "headers";
        }
        if (strncmp(name, "ce_", 3) == 0 &&
            (!name[3] || name[3 + strspn(name + 3, "abcdefghijklmnopqrstuvwxyz0123456789")])) {
            error_set(error, ERROR_CONFIG, "\"%s\" is not a valid name for a CloudEvents attribute", name);
            return blame("headers", error, "After ce_, only lower-case letters and digits are allowed.");
        }
    }
    return NULL;
}

static const char *check_settling(const struct database_settings *database, struct error *error) {
    if (database->after_publish == AFTER_KEEP && database->source != SOURCE_WAL) {
        error_set(error, ERROR_CONFIG, "after_publish = \"keep\" needs source = \"wal\"");
        return blame("after_publish", error,
                     "Polling can tell what is published only if it is marked or deleted.");
    }
    if (database->retention_ms && database->after_publish != AFTER_MARK) {
        error_set(error, ERROR_CONFIG, "\"retention\" has no effect with after_publish = \"%s\"",
                  after_publish_name(database->after_publish));
        return blame("retention", error, "Remove it, or set after_publish = \"mark\".");
    }
    if (database->mark && !database->pending) {
        error_set(error, ERROR_CONFIG, "\"mark\" needs \"pending\"");
        return blame("mark", error, "Say which rows are not yet published: pending = \"status = 'NEW'\";");
    }
    if (database->pending && !database->mark && database->after_publish == AFTER_MARK) {
        error_set(error, ERROR_CONFIG, "\"pending\" needs \"mark\"");
        return blame("pending", error, "Say how to mark a row as published: mark = \"status = 'SENT'\";");
    }
    return NULL;
}

static bool same_table(const char *a, const char *b) {
    return (strchr(a, '"') ? strcmp(a, b) : strcasecmp(a, b)) == 0;
}

static bool same_slot(const struct database_settings *a, const struct database_settings *b) {
    return a->source == SOURCE_WAL && b->source == SOURCE_WAL && a->slot && b->slot &&
           strcmp(a->slot, b->slot) == 0;
}

static const char *check_distinct(const struct database_settings *database,
                                  const struct database_settings *other, struct error *error) {
    if (strcmp(database->name, other->name) == 0) {
        error_set(error, ERROR_CONFIG, "two databases are named \"%s\"", database->name);
        return blame("name", error, "Consumers tell events apart by this name and the id: choose another.");
    }
    if (same_table(database->table, other->table) &&
        conninfo_same_target(database->conninfo, other->conninfo)) {
        error_set(error, ERROR_CONFIG, "\"%s\" and \"%s\" have the same conninfo and table", other->name,
                  database->name);
        return blame("conninfo", error, "List a table once, and use routes to reach several topics.");
    }
    if (same_slot(database, other) && conninfo_same_target(database->conninfo, other->conninfo)) {
        error_set(error, ERROR_CONFIG, "\"%s\" and \"%s\" have the same slot", other->name, database->name);
        return blame("slot", error, "Each table needs a slot of its own.");
    }
    return NULL;
}

const char *check_database(const void *group, size_t earlier, struct error *error) {
    const struct database_settings *database = group;
    const char *culprit = check_secret(&database->password, conninfo_has_password(database->conninfo), error);

    if (!culprit)
        culprit = check_settling(database, error);
    for (size_t back = 1; !culprit && back <= earlier; back++)
        culprit = check_distinct(database, database - back, error);
    return culprit;
}
