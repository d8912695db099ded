/* Each route is compiled against the table's shape into templates: its topic, its key, and one for each
 * header, whether the header is fixed, a CloudEvents attribute or the route's own. A row takes the first
 * route that matches it. */
#include "record/router.h"

#include "record/cloudevents.h"
#include "record/glob.h"
#include "record/members.h"
#include "record/values.h"
#include "settings/template.h"

enum {
    MOST_BUILT_IN_HEADERS = 11,
    SHOWN_BYTES = 100, /* of a value, in a message */
};

enum header_rule {
    HEADER_PLAIN,
    HEADER_ATTRIBUTE, /* left out unless it is a valid CloudEvents string */
    HEADER_REQUIRED,  /* the event is held unless it is one */
    HEADER_TIME,
};

struct route_header {
    struct slice name;
    struct template value;
    enum header_rule rule;
};

struct route {
    const struct route_settings *settings;
    struct template topic;
    struct template key;
    struct template value;
    struct route_header *headers;
    size_t header_count;
    size_t built_in_count; /* these come before the members of the headers column */
    struct error *unfit;   /* why it cannot work with this shape, or NULL */
};

struct router {
    const struct database_settings *database;
    const struct shape *shape;
    struct route *routes;
    bool *reads; /* by column */
    char *cloudevents_source;
    struct values *values;
    struct members *members;

    /* The record last rendered. */
    struct text topic;
    struct header *headers;
    size_t header_count;
    size_t header_capacity;
    char time[CLOUDEVENTS_TIME_SIZE];
};

static void will_read(struct router *router, size_t column) {
    if (column != NO_COLUMN)
        router->reads[column] = true;
}

static bool compile(struct router *router, struct template *template, const char *source,
                    struct error *error) {
    if (!template_compile(template, source, router->database->name, router->shape, error))
        return false;
    for (size_t i = 0; i < template->part_count; i++)
        will_read(router, template->parts[i].column);
    return true;
}

static bool compile_header(struct router *router, struct route *route, const char *name, const char *source,
                           struct error *error) {
    struct route_header *header = &route->headers[route->header_count++];

    header->name = slice_of(name);
    if (route->settings->format != FORMAT_CLOUDEVENTS || strncmp(name, "ce_", 3) != 0)
        header->rule = HEADER_PLAIN;
    else if (strcmp(name, "ce_id") == 0 || strcmp(name, "ce_source") == 0 || strcmp(name, "ce_type") == 0)
        header->rule = HEADER_REQUIRED;
    else
        header->rule = strcmp(name, "ce_time") == 0 ? HEADER_TIME : HEADER_ATTRIBUTE;
    return compile(router, &header->value, source, error);
}

static bool sets_header(const struct route_settings *settings, const char *name) {
    for (size_t i = 0; i < settings->header_count; i++)
        if (strcmp(settings->headers[i].name, name) == 0)
            return true;
    return false;
}

static enum column_kind kind_of(const struct shape *shape, enum role role) {
    return shape->roles[role] == NO_COLUMN ? COLUMN_OTHER : shape->columns[shape->roles[role]].kind;
}

static bool compile_headers(struct router *router, struct route *route, struct error *error) {
    const struct route_settings *settings = route->settings;
    const struct shape *shape = router->shape;
    bool cloudevents = settings->format == FORMAT_CLOUDEVENTS;
    const struct {
        const char *name;
        const char *source;
        bool wanted;
    } built_in[MOST_BUILT_IN_HEADERS] = {
        {"id", "${id}", shape->roles[ROLE_ID] != NO_COLUMN},
        {"source", "${database}", true},
        {"event_type", "${event_type}", shape->roles[ROLE_EVENT_TYPE] != NO_COLUMN},
        {"aggregate_type", "${aggregate_type}", shape->roles[ROLE_AGGREGATE_TYPE] != NO_COLUMN},
        {"ce_specversion", "1.0", cloudevents},
        {"ce_id", "${id}", cloudevents},
        {"ce_source", router->cloudevents_source, cloudevents},
        {"ce_type", "${event_type}", cloudevents},
        {"ce_subject", "${aggregate_id}", cloudevents},
        /* A timestamp without a zone names no instant. */
        {"ce_time", "${created_at}", cloudevents && kind_of(shape, ROLE_CREATED_AT) == COLUMN_TIMESTAMPTZ},
        {"content-type", cloudevents_content_type(kind_of(shape, ROLE_PAYLOAD)), cloudevents},
    };

    route->headers = must_calloc(COUNT_OF(built_in) + settings->header_count, sizeof *route->headers);
    for (size_t i = 0; i < COUNT_OF(built_in); i++)
        if (built_in[i].wanted && !sets_header(settings, built_in[i].name) &&
            !compile_header(router, route, built_in[i].name, built_in[i].source, error))
            return error_hint(error,
                              "CloudEvents needs %s. Name its column in \"columns\", or give the route "
                              "headers = [ \"%s=...\" ];",
                              built_in[i].name, built_in[i].name);
    route->built_in_count = route->header_count;
    for (size_t i = 0; i < settings->header_count; i++)
        if (!compile_header(router, route, settings->headers[i].name, settings->headers[i].value, error))
            return false;
    return true;
}

static bool compile_route(struct router *router, struct route *route, struct error *error) {
    const struct route_settings *settings = route->settings;

    if ((settings->aggregate_type && !shape_require(router->shape, ROLE_AGGREGATE_TYPE, error)) ||
        (settings->event_type && !shape_require(router->shape, ROLE_EVENT_TYPE, error)))
        return error_prefix(error, "a route has a pattern with nothing to match");
    return compile(router, &route->topic, settings->topic, error) &&
           compile(router, &route->key, settings->key, error) &&
           compile(router, &route->value, settings->value, error) && compile_headers(router, route, error);
}

struct router *router_new(const struct database_settings *database, const struct shape *shape, bool lenient,
                          struct error *error) {
    static const enum role always_read[] = {ROLE_AGGREGATE_TYPE, ROLE_EVENT_TYPE, ROLE_PAYLOAD, ROLE_HEADERS};
    AUTO(router_free) struct router *router = must_malloc(sizeof *router);

    *router = (struct router){
        .database = database,
        .shape = shape,
        .routes = must_calloc(database->route_count, sizeof *router->routes),
        .reads = must_calloc(shape->column_count, sizeof *router->reads),
        .cloudevents_source = cloudevents_source(database->name),
        .values = values_new(shape, error),
        .members = members_new(),
    };
    if (!router->values)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(always_read); i++)
        will_read(router, shape->roles[always_read[i]]);
    for (size_t i = 0; i < database->route_count; i++) {
        struct route *route = &router->routes[i];
        route->settings = &database->routes[i];
        if (compile_route(router, route, error))
            continue;
        if (!lenient)
            return NULL;
        route->unfit = memcpy(must_malloc(sizeof *error), error, sizeof *error);
        route->unfit->kind = ERROR_EVENT_HELD;
    }
    return TAKE(router);
}

void router_free(struct router *router) {
    if (!router)
        return;
    for (size_t i = 0; i < router->database->route_count; i++) {
        struct route *route = &router->routes[i];
        template_free(&route->topic);
        template_free(&route->key);
        template_free(&route->value);
        for (size_t j = 0; j < route->header_count; j++)
            template_free(&route->headers[j].value);
        free(route->headers);
        free(route->unfit);
    }
    free(router->routes);
    free(router->reads);
    free(router->cloudevents_source);
    values_free(router->values);
    members_free(router->members);
    text_free(&router->topic);
    free(router->headers);
    free(router);
}

bool router_reads(const struct router *router, size_t column) {
    return router->reads[column];
}

/* A pattern for a role that the shape lacks matches, so that the row fails here and takes no wrong route. */
static bool matches(const struct router *router, const char *pattern, enum role role, struct slice value) {
    return !pattern || router->shape->roles[role] == NO_COLUMN || glob_matches(pattern, value);
}

static void add_shown(struct text *text, const char *label, struct slice value) {
    text_format(text, "%s %s", label, value.data ? "\"" : "NULL");
    text_add_printable(text, value, SHOWN_BYTES);
    text_add(text, value.data ? "\"" : "");
}

static enum cause choose_route(struct router *router, struct route **chosen, struct error *error) {
    struct slice aggregate_type;
    struct slice event_type;

    if (!values_text(router->values, router->shape->roles[ROLE_AGGREGATE_TYPE], &aggregate_type, error) ||
        !values_text(router->values, router->shape->roles[ROLE_EVENT_TYPE], &event_type, error))
        return CAUSE_MALFORMED;
    for (size_t i = 0; i < router->database->route_count; i++) {
        struct route *route = &router->routes[i];
        if (!matches(router, route->settings->aggregate_type, ROLE_AGGREGATE_TYPE, aggregate_type) ||
            !matches(router, route->settings->event_type, ROLE_EVENT_TYPE, event_type))
            continue;
        *chosen = route;
        if (route->unfit)
            *error = *route->unfit;
        return route->unfit ? CAUSE_MALFORMED : CAUSE_NONE;
    }

    AUTO(text_free) struct text shown = {0};
    add_shown(&shown, "aggregate_type", aggregate_type);
    add_shown(&shown, " and event_type", event_type);
    error_set(error, ERROR_EVENT_HELD, "no route matches %s", text_string(&shown));
    error_hint(error, "Add a route for it and reload, or skip the event.");
    return CAUSE_NO_ROUTE;
}

static enum cause render_topic(struct router *router, struct route *route, const struct slice *row,
                               struct record *record, struct error *error) {
    struct slice topic;

    for (size_t i = 0; i < route->topic.part_count; i++) {
        size_t column = route->topic.parts[i].column;
        if (column != NO_COLUMN && !row[column].data) {
            error_set(error, ERROR_EVENT_HELD, "the topic \"%s\" needs column \"%s\", which is NULL",
                      route->settings->topic, router->shape->columns[column].name);
            error_hint(error, "Correct the row (under poll only), add a route for it, or skip the event.");
            return CAUSE_INVALID_TOPIC;
        }
    }
    if (!template_render(&route->topic, router->values, &topic, error))
        return CAUSE_MALFORMED;

    bool valid = topic_valid(topic);
    text_truncate(&router->topic, 0);
    if (valid)
        text_add_bytes(&router->topic, topic.data, topic.size);
    else
        text_add_printable(&router->topic, topic, LONGEST_TOPIC);
    record->topic = text_string(&router->topic);
    if (valid)
        return CAUSE_NONE;
    error_set(error, ERROR_EVENT_HELD, "\"%s\" is not a valid name for a topic", record->topic);
    error_hint(error, TOPIC_RULE " Add a route with another topic and reload, or skip the event.");
    return CAUSE_INVALID_TOPIC;
}

/* NULL gives no header: many consumers fail on one that has no value. */
static void add_header(struct router *router, struct header header) {
    if (!header.value.data)
        return;
    if (router->header_count == router->header_capacity) {
        router->header_capacity = GREATER(16, 2 * router->header_capacity);
        router->headers = must_resize(router->headers, router->header_capacity, sizeof header);
    }
    router->headers[router->header_count++] = header;
}

static bool render_headers(struct router *router, struct route_header *headers, size_t count,
                           struct error *error) {
    for (struct route_header *header = headers; header < headers + count; header++) {
        struct slice value;
        if (!template_render(&header->value, router->values, &value, error))
            return false;
        if (header->rule == HEADER_TIME)
            value = cloudevents_time(value, router->time);
        if (header->rule == HEADER_PLAIN || cloudevents_string_valid(value)) {
            add_header(router, (struct header){header->name, value});
        } else if (header->rule == HEADER_REQUIRED) {
            error_set(error, ERROR_EVENT_HELD,
                      "the CloudEvents attribute %s would be empty or have a control character",
                      header->name.data);
            return error_hint(error, "Correct the row (under poll only), or skip the event.");
        }
    }
    return true;
}

static bool is_taken(const struct route *route, struct slice name) {
    for (size_t i = 0; i < route->header_count; i++)
        if (slice_equal(route->headers[i].name, name))
            return true;
    return false;
}

static bool render_members(struct router *router, const struct route *route, struct error *error) {
    size_t column = router->shape->roles[ROLE_HEADERS];
    struct header header;
    struct slice json;

    if (!values_bytes(router->values, column, &json, error))
        return false;
    if (!json.data)
        return true;
    members_start(router->members, json);
    while (members_next(router->members, &header))
        if (!is_taken(route, header.name))
            add_header(router, header);
    if (members_valid(router->members) &&
        (kind_of(router->shape, ROLE_HEADERS) != COLUMN_BYTEA || utf8_valid_size(json) == json.size))
        return true;
    error_set(error, ERROR_EVENT_HELD, "column \"%s\" is not a JSON object",
              router->shape->columns[column].name);
    return error_hint(error, "Correct the row (under poll only), or skip the event.");
}

enum cause router_render(struct router *router, const struct slice *row, struct record *record,
                         struct error *error) {
    struct route *route = NULL;

    *record = (struct record){0};
    router->header_count = 0;
    values_start(router->values, row);
    enum cause cause = choose_route(router, &route, error);
    if (cause == CAUSE_NONE)
        cause = render_topic(router, route, row, record, error);
    if (cause != CAUSE_NONE)
        return cause;
    if (!template_render(&route->key, router->values, &record->key, error) ||
        !template_render_bytes(&route->value, router->values, &record->value, error) ||
        !render_headers(router, route->headers, route->built_in_count, error) ||
        !render_members(router, route, error) ||
        !render_headers(router, route->headers + route->built_in_count,
                        route->header_count - route->built_in_count, error))
        return CAUSE_MALFORMED;
    record->headers = router->headers;
    record->header_count = router->header_count;
    return CAUSE_NONE;
}
