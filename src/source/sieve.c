/* Only the server can evaluate SQL, so it is sent the values that the condition reads. Those are mostly the
 * same from row to row, as with a status, and then it is asked only once.
 *
 * The config's `pending` names columns bare, so every name that we add has a prefix. */
#include "source/sieve.h"

#include "pg/fragment.h"

enum {
    MOST_KNOWN_BYTES = 1024
};

struct sieve {
    struct open_outbox *outbox;
    size_t *columns; /* of the shape */
    size_t column_count;
    char *sql;
    struct slice *known; /* the values of the last row that passed, or NULL */
};

/* Gives a printed value its column's type, without naming a type that we may not see. The blank row keeps
 * the other columns' domains from refusing NULL. */
static void add_typed(struct text *sql, const struct table *table, const struct column *column, size_t at) {
    AUTO(free) char *name = pg_quote_literal(column->name);
    AUTO(free) char *bytes = must_format("outboxd__values[%zu]", at + 1);
    AUTO(free)
    char *value = column->kind == COLUMN_BYTEA ? must_strdup(bytes)
                                               : must_format("convert_from(%s, 'SQL_ASCII')%s", bytes,
                                                             column->kind == COLUMN_JSON ? "::json" : "");
    AUTO(free)
    char *typed =
        must_format("(json_populate_record(ROW((NULL::%1$s).*)::%1$s, json_build_object(%2$s, %3$s))).%4$s",
                    table->qualified, name, value, column->quoted);

    /* That function takes JSON's null for SQL's. */
    if (column->kind == COLUMN_JSON)
        text_format(sql, "CASE WHEN %s IS NOT NULL THEN coalesce(%s, 'null') END", bytes, typed);
    else
        text_add(sql, typed);
    text_format(sql, " AS %s", column->quoted);
}

/* $1 is all rows' values in one array, and $2 the number of the row that each belongs to. Gives the numbers
 * of the rows that pass. */
static char *build_sql(const struct sieve *sieve) {
    const struct table *table = sieve->outbox->table;
    AUTO(free) char *alias = pg_quote_identifier(table->table_name);
    struct text sql = {0};

    text_add(&sql, "SELECT outboxd__n FROM (SELECT n, array_agg(value ORDER BY at)"
                   "  FROM unnest($1::bytea[], $2::int8[]) WITH ORDINALITY given (value, n, at) GROUP BY n)"
                   " outboxd__given (outboxd__n, outboxd__values), LATERAL (SELECT ");
    for (size_t i = 0; i < sieve->column_count; i++) {
        text_add(&sql, i > 0 ? ", " : "");
        add_typed(&sql, table, &table->shape.columns[sieve->columns[i]], i);
    }
    text_format(&sql, " OFFSET 0) AS %s WHERE %s", alias, table->pending_sql);
    return text_take(&sql);
}

struct sieve *sieve_new(struct open_outbox *outbox) {
    const struct shape *shape = &outbox->table->shape;

    if (!outbox->database->pending)
        return NULL;
    struct sieve *sieve = must_malloc(sizeof *sieve);
    *sieve = (struct sieve){outbox, .columns = must_calloc(shape->column_count, sizeof *sieve->columns)};
    for (size_t i = 0; i < shape->column_count; i++)
        if (fragment_names(outbox->table->pending_sql, shape->columns[i].name))
            sieve->columns[sieve->column_count++] = i;
    /* A row needs a value to be counted. */
    if (sieve->column_count == 0)
        sieve->columns[sieve->column_count++] = shape->roles[ROLE_AGGREGATE_ID];
    sieve->sql = build_sql(sieve);
    return sieve;
}

void sieve_free(struct sieve *sieve) {
    if (!sieve)
        return;
    free(sieve->columns);
    free(sieve->sql);
    free(sieve->known);
    free(sieve);
}

bool sieve_fits(const struct sieve *sieve, const struct relation *relation) {
    for (size_t i = 0; i < sieve->column_count; i++)
        if (!relation_names(relation, sieve->columns[i]))
            return false;
    return true;
}

static bool is_known(const struct sieve *sieve, const struct event *event) {
    for (size_t i = 0; sieve->known && i < sieve->column_count; i++)
        if (!slice_equal(sieve->known[i], event->kept[sieve->columns[i]]))
            return false;
    return sieve->known != NULL;
}

static void remember(struct sieve *sieve, const struct event *event) {
    size_t size = 0;

    for (size_t i = 0; i < sieve->column_count; i++)
        size += event->kept[sieve->columns[i]].size;
    if (size > MOST_KNOWN_BYTES)
        return;
    free(sieve->known);
    sieve->known = must_malloc(sieve->column_count * sizeof *sieve->known + size);
    char *bytes = (char *)(sieve->known + sieve->column_count);
    for (size_t i = 0; i < sieve->column_count; i++) {
        struct slice value = event->kept[sieve->columns[i]];
        sieve->known[i] =
            (struct slice){value.data ? memcpy(bytes, value.data, value.size) : NULL, value.size};
        bytes += value.size;
    }
}

/* Those that pass are no longer `unsifted`. */
static bool ask(struct sieve *sieve, struct event *const *events, size_t count, struct error *error) {
    AUTO(pg_parameters_free) struct pg_parameters parameters = {0};
    struct pg_array *values = pg_parameters_array(&parameters, PG_BYTEA);
    struct pg_array *owners = pg_parameters_array(&parameters, PG_INT8);

    for (size_t n = 0; n < count; n++)
        for (size_t i = 0; i < sieve->column_count; i++) {
            pg_array_add(values, events[n]->kept[sieve->columns[i]]);
            pg_array_add_int8(owners, (int64_t)n);
        }
    struct pg_statement statement = {sieve->sql, PG_PARAMETERS(&parameters), .often = true};
    AUTO(PQclear) PGresult *passed = pg_run(sieve->outbox->conn, &statement, error);
    int passed_count = PQntuples(passed);

    for (int row = 0; row < passed_count; row++)
        events[pg_integer(passed, row, 0)]->unsifted = false;
    if (passed_count > 0)
        remember(sieve, events[pg_integer(passed, passed_count - 1, 0)]);
    return passed != NULL;
}

/* A value may not fit its column any more, as after an enum's label was renamed. */
static bool is_about_value(const struct error *error) {
    return strncmp(error->sqlstate, "22", 2) == 0 || strncmp(error->sqlstate, "23", 2) == 0;
}

/* The batch halves at each failure, until the row at fault is alone. */
static bool judge(struct sieve *sieve, struct event *const *events, size_t count, struct error *error) {
    for (size_t done = 0, most = count; done < count;) {
        size_t tried = LESSER(most, count - done);
        if (ask(sieve, events + done, tried, error)) {
            done += tried;
            most = 2 * tried;
        } else if (!is_about_value(error)) {
            return error_prefix(error, "could not apply the config's pending to streamed rows");
        } else if (tried > 1) {
            most = tried / 2;
        } else {
            events[done++]->unsifted = false;
        }
    }
    return true;
}

bool sieve_sift(struct sieve *sieve, struct events *events, struct error *error) {
    AUTO(free) struct event **doubtful = must_calloc(events->count + 1, sizeof(struct event *));
    size_t count = 0;

    for (struct event *event = events->first; event; event = event_next(event)) {
        event->unsifted = event->unsifted && !is_known(sieve, event);
        if (event->unsifted)
            doubtful[count++] = event;
    }
    if (!judge(sieve, doubtful, count, error))
        return false;
    for (size_t left = count > 0 ? events->count : 0; left > 0; left--) {
        struct event *event = events_pop(events);
        if (event->unsifted)
            flow_end(sieve->outbox->flow, event);
        else
            events_push(events, event);
    }
    return true;
}
