/* The oldest pending events are routed just as the relay would, but without their payloads. */
#include "ctl/check.h"
#include "pg/columns.h"
#include "pg/rows.h"
#include "record/router.h"
#include "settings/template.h"

#define SAMPLE_ROWS "1000"
#define LARGEST_SAMPLED_VALUE "16384"

void topics_add(struct topics *topics, const char *name) {
    for (size_t i = 0; i < topics->count; i++)
        if (strcmp(topics->names[i], name) == 0)
            return;
    topics->names = must_resize(topics->names, topics->count + 1, sizeof *topics->names);
    topics->names[topics->count++] = must_strdup(name);
}

void topics_free_at(struct topics *topics) {
    for (size_t i = 0; i < topics->count; i++)
        free(topics->names[i]);
    free(topics->names);
}

static void add_if_fixed(const struct database_settings *database, const char *template,
                         struct topics *topics) {
    AUTO(text_free) struct text topic = {0};
    struct slice part;

    for (enum template_token token; (token = template_next(&template, &part)) != TEMPLATE_END;) {
        if (token == TEMPLATE_LITERAL)
            text_add_bytes(&topic, part.data, part.size);
        else if (token == TEMPLATE_NAME && slice_equal(part, slice_of("database")))
            text_add(&topic, database->name);
        else
            return;
    }
    if (topic_valid(text_slice(&topic)))
        topics_add(topics, text_string(&topic));
}

/* The values come as bytes in the server's encoding, so that one with no UTF-8 form fails only its row.
 * The last field says that a value was too large to fetch. */
static PGresult *read_sample(struct pg_conn *conn, const struct table *table, const struct router *router,
                             struct error *error) {
    const struct shape *shape = &table->shape;
    AUTO(text_free) struct text values = {0};
    AUTO(text_free) struct text large = {0};

    for (size_t i = 0; i < shape->column_count; i++) {
        if (i == shape->roles[ROLE_PAYLOAD] || !router_reads(router, i)) {
            text_add(&values, "NULL::bytea, ");
            continue;
        }
        AUTO(free) char *bytes = rows_bytes_sql(table, i);
        text_format(&values, "CASE WHEN length(%1$s) <= " LARGEST_SAMPLED_VALUE " THEN %1$s END, ", bytes);
        text_format(&large, " OR length(%s) > " LARGEST_SAMPLED_VALUE, bytes);
    }
    AUTO(free)
    char *sql = must_format(
        "SELECT %s(false%s)::integer FROM %s WHERE %s AND %s >= $1::bigint ORDER BY %s LIMIT " SAMPLE_ROWS,
        text_string(&values), text_string(&large), table->qualified, table->pending_sql, table->order_sql,
        table->order_sql);
    return pg_run(
        conn, &(struct pg_statement){sql, PG_TEXT_VALUES(PG_NUMBER(table->first_seq)), .binary_result = true},
        error);
}

/* Shows the first event of each cause. */
static void route_sample(struct check *check, const struct shape *shape, struct router *router,
                         const PGresult *sample, struct topics *topics) {
    AUTO(free) struct slice *values = must_calloc(shape->column_count, sizeof *values);
    unsigned causes_seen = 0;

    for (int row = 0; row < PQntuples(sample); row++) {
        struct record record;
        struct error error;
        if (pg_binary_integer(sample, row, (int)shape->column_count))
            continue;
        for (size_t i = 0; i < shape->column_count; i++)
            values[i] = i == shape->roles[ROLE_PAYLOAD] ? slice_of("0") : pg_slice(sample, row, (int)i);
        enum cause cause = router_render(router, values, &record, &error);
        if (cause == CAUSE_NONE) {
            topics_add(topics, record.topic);
        } else if (!(causes_seen & 1U << cause)) {
            struct slice id = shape_value(shape, values, ROLE_ID);
            error_prefix(&error, "event %.*s cannot be published", (int)LESSER(id.size, 200),
                         id.data ? id.data : "");
            check_fail(check, "routes", &error);
            causes_seen |= 1U << cause;
        }
    }
    if (!causes_seen)
        check_pass(check, "routes", "they fit the table%s",
                   PQntuples(sample) ? " and its oldest pending events" : "");
}

void check_routes(struct check *check, struct pg_conn *conn, const struct database_settings *database,
                  const struct table *table, struct topics *topics) {
    struct error error;

    for (size_t i = 0; i < database->route_count; i++)
        add_if_fixed(database, database->routes[i].topic, topics);
    if (!table)
        return;

    AUTO(router_free) struct router *router = router_new(database, &table->shape, false, &error);
    if (router && database->after_publish == AFTER_KEEP) {
        check_pass(check, "routes", "they fit the table");
        return;
    }
    AUTO(PQclear) PGresult *sample = router ? read_sample(conn, table, router, &error) : NULL;
    if (sample)
        route_sample(check, &table->shape, router, sample, topics);
    else
        check_fail(check, "routes", &error);
}
