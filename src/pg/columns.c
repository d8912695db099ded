/* A role goes to the column that the config names, else to the one with a well-known name. A name is
 * never enough: the column's definition must fit the role too. */
#include "pg/columns.h"

#include <ctype.h>

enum field {
    NAME,
    QUOTED,
    TYPE,
    BASE_TYPE,
    FIXED_SIZE,
    GENERATED,
    NOT_NULL,
    HAS_DEFAULT,
    SEQUENCE,
    SEQUENCE_CACHE,
    SEQUENCE_STEP,
    SEQUENCE_CYCLES,
};

static const char columns_sql[] =
    "SELECT a.attname, quote_ident(a.attname), format_type(a.atttypid, a.atttypmod), base.typname,"
    "  a.attlen > 0, a.attgenerated <> '', a.attnotnull,"
    "  coalesce(pg_get_expr(f.adbin, f.adrelid) !~ '^NULL::', false),"
    "  s.seqrelid, s.seqcache, s.seqincrement, s.seqcycle"
    " FROM pg_attribute a"
    " LEFT JOIN pg_attrdef f ON f.adrelid = a.attrelid AND f.adnum = a.attnum"
    " CROSS JOIN LATERAL ("
    "  WITH RECURSIVE chain AS ("
    "   SELECT typname, typbasetype FROM pg_type WHERE oid = a.atttypid UNION ALL"
    "   SELECT t.typname, t.typbasetype FROM chain JOIN pg_type t ON t.oid = chain.typbasetype)"
    "  SELECT typname FROM chain WHERE typbasetype = 0) base"
    " LEFT JOIN pg_sequence s ON s.seqrelid = ("
    "  SELECT objid FROM pg_depend WHERE a.attidentity <> '' AND classid = 'pg_class'::regclass"
    "   AND refclassid = classid AND refobjid = a.attrelid AND refobjsubid = a.attnum AND deptype = 'i'"
    "  UNION ALL"
    "  SELECT refobjid FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = f.oid"
    "   AND refclassid = 'pg_class'::regclass AND refobjsubid = 0"
    "   AND pg_get_expr(f.adbin, f.adrelid) ~ '^nextval\\(''([^'']|'''')*''::regclass\\)$'"
    "  LIMIT 1)"
    " WHERE a.attrelid = $1 AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";

enum {
    MOST_NAMES = 3
};

static const struct {
    const char *names[MOST_NAMES];
    bool ranked; /* an earlier name wins; otherwise two of them are an error */
    bool required;
} known[ROLE_COUNT] = {
    [ROLE_ID] = {{"event_id", "id"}, .ranked = true, .required = true},
    [ROLE_SEQUENCE] = {{SPARE_ORDER_COLUMN, "seq", "id"}, .ranked = true},
    [ROLE_AGGREGATE_TYPE] = {{"aggregate_type"}},
    [ROLE_AGGREGATE_ID] = {{"aggregate_id"}, .required = true},
    [ROLE_EVENT_TYPE] = {{"event_type", "type"}},
    [ROLE_PAYLOAD] = {{"payload"}, .required = true},
    [ROLE_HEADERS] = {{"headers"}},
    [ROLE_CREATED_AT] = {{"created_at", "timestamp"}},
    [ROLE_PUBLISHED_AT] = {{"published_at", "dispatched_at", "processed_at"}},
};

struct casting {
    const struct database_settings *database;
    struct table *table;
    const PGresult *catalog; /* a row for each column */
};

size_t column_named(const struct shape *shape, const char *name) {
    for (size_t i = 0; i < shape->column_count; i++)
        if (strcmp(shape->columns[i].name, name) == 0)
            return i;
    return NO_COLUMN;
}

bool column_names_match(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, "_");
        b += strspn(b, "_");
        if (tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return false;
        if (!*a)
            return true;
    }
}

static enum column_kind kind_of(const char *base_type) {
    static const struct {
        const char *type;
        enum column_kind kind;
    } kinds[] = {
        {"text", COLUMN_TEXT},
        {"varchar", COLUMN_TEXT},
        {"json", COLUMN_JSON},
        {"jsonb", COLUMN_JSON},
        {"bytea", COLUMN_BYTEA},
        {"timestamp", COLUMN_TIMESTAMP},
        {"timestamptz", COLUMN_TIMESTAMPTZ},
    };

    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strcmp(kinds[i].type, base_type) == 0)
            return kinds[i].kind;
    return COLUMN_OTHER;
}

static bool is_integer(const char *base_type) {
    return strcmp(base_type, "int8") == 0 || strcmp(base_type, "int4") == 0 || strcmp(base_type, "int2") == 0;
}

static const char *why_no_order(const PGresult *catalog, int row) {
    if (!is_integer(pg_text(catalog, row, BASE_TYPE)))
        return "it is not an integer";
    if (!pg_text(catalog, row, SEQUENCE))
        return "the database does not draw it from a sequence";
    if (pg_integer(catalog, row, SEQUENCE_CACHE) != 1)
        return "its sequence has a CACHE above 1, so each session draws from a block of its own";
    if (pg_integer(catalog, row, SEQUENCE_STEP) != 1)
        return "its sequence has an INCREMENT other than 1, as when an ORM draws numbers in blocks";
    if (pg_boolean(catalog, row, SEQUENCE_CYCLES))
        return "its sequence has CYCLE";
    return pg_boolean(catalog, row, NOT_NULL) ? NULL : "it may be NULL";
}

/* What keeps a column from playing a role, or NULL. */
static const char *objection(const struct casting *casting, enum role role, size_t index) {
    const struct column *column = &casting->table->shape.columns[index];
    bool is_time = column->kind == COLUMN_TIMESTAMP || column->kind == COLUMN_TIMESTAMPTZ;
    int row = (int)index;

    if (role == ROLE_SEQUENCE)
        return why_no_order(casting->catalog, row);
    if (role == ROLE_HEADERS && column->kind != COLUMN_JSON && column->kind != COLUMN_TEXT)
        return "it is not json, jsonb or text";
    if ((role == ROLE_CREATED_AT || role == ROLE_PUBLISHED_AT) && !is_time)
        return "it is not a timestamp";
    if (role == ROLE_PUBLISHED_AT && !casting->database->pending) {
        if (pg_boolean(casting->catalog, row, NOT_NULL))
            return "it is NOT NULL, so no row would ever be pending";
        if (pg_boolean(casting->catalog, row, HAS_DEFAULT))
            return "it has a default, so new rows would look published";
    }
    if (column->generated && casting->database->source == SOURCE_WAL)
        return "it is generated, and such columns are left out of the WAL stream";
    return NULL;
}

static bool refuse_column(const struct casting *casting, enum role role, size_t index, struct error *error) {
    error_set(error, ERROR_TABLE, "column \"%s\" (%s) of table %s cannot be the %s: %s",
              casting->table->shape.columns[index].name, pg_text(casting->catalog, (int)index, TYPE),
              casting->table->qualified, role_name(role), objection(casting, role, index));
    if (role == ROLE_SEQUENCE)
        return error_hint(
            error, "Remove sequence from columns in the config: outboxctl init then adds an order column.");
    if (role == ROLE_PUBLISHED_AT)
        return error_hint(error,
                          "Change the column, or say in the config which rows are pending and how to mark "
                          "one, as in: pending = \"status = 'NEW'\"; mark = \"status = 'SENT'\";");
    return error_hint(error,
                      "Change the column, or name another in the config%s: columns = { %s = \"NAME\"; };",
                      known[role].required ? "" : " (\"\" for none)", role_name(role));
}

/* A column that the config gives to one role is not guessed for another, but an id may be the order too. */
static bool is_spoken_for(const struct casting *casting, enum role role, size_t index) {
    for (enum role other = 0; other < ROLE_COUNT; other++)
        if (casting->database->columns[other] && casting->table->shape.roles[other] == index &&
            !known[role].ranked)
            return true;
    return false;
}

/* Gives the role to the column that matches `name`, if there is one. */
static bool cast_matching(const struct casting *casting, enum role role, const char *name,
                          struct error *error) {
    struct shape *shape = &casting->table->shape;
    bool guessing = !casting->database->columns[role];

    for (size_t i = 0; i < shape->column_count; i++) {
        if (!column_names_match(shape->columns[i].name, name))
            continue;
        if (guessing && is_spoken_for(casting, role, i))
            continue;
        /* The relay does without these, or is told in the config what to do instead. */
        bool dispensable = role == ROLE_SEQUENCE || role == ROLE_CREATED_AT ||
                           (role == ROLE_PUBLISHED_AT &&
                            (casting->database->pending || casting->database->after_publish == AFTER_KEEP));
        if (guessing && dispensable && objection(casting, role, i))
            continue;
        if (shape->roles[role] != NO_COLUMN) {
            const char *first = shape->columns[shape->roles[role]].name;
            error_set(error, ERROR_TABLE, "columns \"%s\" and \"%s\" of table %s could both be the %s", first,
                      shape->columns[i].name, casting->table->qualified, role_name(role));
            return error_hint(error, "Choose one in the config, as in: columns = { %s = \"%s\"; };",
                              role_name(role), first);
        }
        shape->roles[role] = i;
    }
    return true;
}

static bool cast_configured(const struct casting *casting, enum role role, struct error *error) {
    struct shape *shape = &casting->table->shape;
    const char *name = casting->database->columns[role];
    size_t size = strlen(name);
    AUTO(free)
    char *unquoted = size > 2 && name[0] == '"' && name[size - 1] == '"' ? must(strndup(name + 1, size - 2))
                                                                         : must_strdup(name);

    if (size == 0)
        return true;
    shape->roles[role] = column_named(shape, name);
    if (shape->roles[role] == NO_COLUMN)
        shape->roles[role] = column_named(shape, unquoted);
    if (shape->roles[role] == NO_COLUMN && !cast_matching(casting, role, unquoted, error))
        return false;
    if (shape->roles[role] != NO_COLUMN)
        return true;
    error_set(error, ERROR_TABLE, "table %s has no column \"%s\", which the config names as its %s",
              casting->table->qualified, name, role_name(role));
    return error_hint(error, "Correct %s in the config's columns.", role_name(role));
}

static bool cast_by_name(const struct casting *casting, enum role role, struct error *error) {
    for (size_t i = 0; i < MOST_NAMES && known[role].names[i]; i++) {
        if (known[role].ranked && casting->table->shape.roles[role] != NO_COLUMN)
            break;
        if (!cast_matching(casting, role, known[role].names[i], error))
            return false;
    }
    return true;
}

static bool cast_roles(const struct casting *casting, struct error *error) {
    const size_t *roles = casting->table->shape.roles;

    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (casting->database->columns[role] && !cast_configured(casting, role, error))
            return false;
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        if (!casting->database->columns[role] && !cast_by_name(casting, role, error))
            return false;
        if (roles[role] != NO_COLUMN && objection(casting, role, roles[role]))
            return refuse_column(casting, role, roles[role], error);
        if (roles[role] == NO_COLUMN && known[role].required) {
            error_set(error, ERROR_TABLE, "table %s has no column \"%s\"", casting->table->qualified,
                      role_name(role));
            return error_hint(error,
                              "Name the column that holds it in the config: columns = { %s = \"NAME\"; };",
                              role_name(role));
        }
    }
    return true;
}

bool columns_read(struct pg_conn *conn, const struct database_settings *database, struct table *table,
                  struct error *error) {
    AUTO(PQclear) PGresult *catalog = pg_query(conn, error, columns_sql, PG_NUMBER(table->oid));
    struct shape *shape = &table->shape;

    if (!catalog)
        return false;
    shape->column_count = (size_t)PQntuples(catalog);
    shape->columns = must_calloc(shape->column_count + 1, sizeof *shape->columns);
    for (int row = 0; row < PQntuples(catalog); row++)
        shape->columns[row] = (struct column){
            .name = must_strdup(pg_text(catalog, row, NAME)),
            .quoted = must_strdup(pg_text(catalog, row, QUOTED)),
            .kind = kind_of(pg_text(catalog, row, BASE_TYPE)),
            .fixed_size = pg_boolean(catalog, row, FIXED_SIZE),
            .generated = pg_boolean(catalog, row, GENERATED),
            .integer = is_integer(pg_text(catalog, row, BASE_TYPE)),
        };
    for (enum role role = 0; role < ROLE_COUNT; role++)
        shape->roles[role] = NO_COLUMN;

    if (!cast_roles(&(struct casting){database, table, catalog}, error))
        return false;
    if (shape->roles[ROLE_SEQUENCE] != NO_COLUMN)
        table->sequence_oid = (uint32_t)pg_integer(catalog, (int)shape->roles[ROLE_SEQUENCE], SEQUENCE);
    return true;
}
