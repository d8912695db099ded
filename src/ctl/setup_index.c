/* An index is built CONCURRENTLY, which lets writers go on. A partitioned table gets an empty index first,
 * to which each partition's is attached once built. A build that is cut short leaves an invalid index
 * under the same name, which the next run replaces. */
#include "ctl/output.h"
#include "ctl/setup.h"
#include "pg/retention.h"

#include <inttypes.h>

enum {
    NAME_STEM_BYTES = 30,
    MOST_TRIES = 3,
};

/* The table, or one of its partitions. */
struct relation {
    uint32_t oid;
    const char *schema_name;
    const char *name;
    bool partitioned;
};

/* What an index is for. */
struct purpose {
    const char *rows;       /* in words */
    const char *tag;        /* in its name */
    const char *definition; /* from its opening parenthesis on */
};

/* Names in SQL. */
struct index {
    char *table;
    char *bare_name;
    char *name;
    const struct purpose *purpose;
};

static void index_free_at(struct index *index) {
    free(index->table);
    free(index->bare_name);
    free(index->name);
}

/* The name is the same from run to run, and differs for another definition or a table swapped in. */
static struct index index_of(const struct purpose *purpose, const struct relation *relation) {
    size_t stem = utf8_valid_size((struct slice){relation->name, strnlen(relation->name, NAME_STEM_BYTES)});
    uint32_t hash = (uint32_t)slice_hash(relation->oid, slice_of(purpose->definition));
    AUTO(free) char *name = must_format("%.*s_%s_%08" PRIx32, (int)stem, relation->name, purpose->tag, hash);
    AUTO(free) char *schema = pg_quote_identifier(relation->schema_name);
    AUTO(free) char *table_name = pg_quote_identifier(relation->name);
    char *bare_name = pg_quote_identifier(name);
    return (struct index){must_format("%s.%s", schema, table_name), bare_name,
                          must_format("%s.%s", schema, bare_name), purpose};
}

enum index_state {
    INDEX_UNKNOWN, /* the query failed */
    INDEX_ABSENT,
    INDEX_INVALID,
    INDEX_VALID,
};

static enum index_state state_of(struct setup *setup, const struct index *index, struct error *error) {
    AUTO(PQclear)
    PGresult *found =
        pg_query(setup->conn, error, "SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass($1)",
                 index->name);

    if (!found)
        return INDEX_UNKNOWN;
    if (PQntuples(found) == 0)
        return INDEX_ABSENT;
    return pg_boolean(found, 0, 0) ? INDEX_VALID : INDEX_INVALID;
}

static bool drop_index(struct setup *setup, const char *name, bool partitioned, struct error *error) {
    AUTO(free) char *sql = must_format("DROP INDEX %sIF EXISTS %s", partitioned ? "" : "CONCURRENTLY ", name);

    return partitioned ? setup_transact(setup, sql, error) : pg_discard(pg_command(setup->conn, error, sql));
}

static bool build(struct setup *setup, const struct relation *relation, const struct index *index,
                  struct error *error);

/* As the server prints it, since the config's pending may name the table, which no partition answers to. */
static const char definition_sql[] =
    "SELECT substring(pg_get_indexdef($1::regclass) FROM ' USING btree (\\(.*)')";

static const char bare_partitions_sql[] =
    "SELECT c.oid, n.nspname, c.relname, c.relkind = 'p'"
    " FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid JOIN pg_namespace n ON n.oid = c.relnamespace"
    " WHERE inhparent = $1 AND NOT EXISTS (SELECT FROM pg_inherits JOIN pg_index ON indexrelid = inhrelid"
    "  WHERE inhparent = to_regclass($2) AND indrelid = c.oid) ORDER BY c.relname";

/* NOLINTNEXTLINE(misc-no-recursion): partitions may have partitions */
static bool build_partitioned(struct setup *setup, const struct relation *relation, const struct index *index,
                              struct error *error) {
    AUTO(free)
    char *sql = must_format("CREATE INDEX IF NOT EXISTS %s ON ONLY %s %s", index->bare_name, index->table,
                            index->purpose->definition);

    if (!setup_transact(setup, sql, error))
        return false;
    AUTO(PQclear) PGresult *printed = pg_query(setup->conn, error, definition_sql, index->name);
    if (!printed)
        return false;
    const struct purpose purpose = {index->purpose->rows, index->purpose->tag, pg_text(printed, 0, 0)};
    AUTO(PQclear)
    PGresult *bare = pg_query(setup->conn, error, bare_partitions_sql, PG_NUMBER(relation->oid), index->name);
    for (int row = 0; bare && row < PQntuples(bare); row++) {
        struct relation partition = {(uint32_t)pg_integer(bare, row, 0), pg_text(bare, row, 1),
                                     pg_text(bare, row, 2), pg_boolean(bare, row, 3)};
        AUTO(index_free) struct index own = index_of(&purpose, &partition);
        AUTO(free) char *attach = must_format("ALTER INDEX %s ATTACH PARTITION %s", index->name, own.name);
        progress_show("indexing partitions", row, PQntuples(bare));
        if (!build(setup, &partition, &own, error) || !setup_transact(setup, attach, error))
            return false;
    }
    return bare != NULL;
}

/* A partition was dropped meanwhile, or the build that a killed run left behind was still going. */
static bool is_passing(const struct error *error) {
    return strcmp(error->sqlstate, "42P01") == 0 || strcmp(error->sqlstate, "40P01") == 0;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bool build(struct setup *setup, const struct relation *relation, const struct index *index,
                  struct error *error) {
    AUTO(free)
    char *sql = must_format("CREATE INDEX CONCURRENTLY %s ON %s %s", index->bare_name, index->table,
                            index->purpose->definition);

    for (int tries = 0;; tries++) {
        enum index_state state = state_of(setup, index, error);
        if (state == INDEX_UNKNOWN || state == INDEX_VALID)
            return state == INDEX_VALID;
        if (tries == MOST_TRIES)
            return error_set(error, ERROR_DATABASE_QUERY, "index %s stays invalid", index->name);
        /* The partitions' indexes are worth keeping, unless attaching the rest did not help. */
        bool anew = state == INDEX_INVALID && (!relation->partitioned || tries > 0);
        bool built = (!anew || drop_index(setup, index->name, relation->partitioned, error)) &&
                     (relation->partitioned ? build_partitioned(setup, relation, index, error)
                                            : pg_discard(pg_command(setup->conn, error, sql)));
        if (!built && (!is_passing(error) || tries + 1 == MOST_TRIES))
            return false;
    }
}

/* An index for an earlier `pending` costs every insert, and might draw the planner away. */
static bool drop_earlier(struct setup *setup, const struct index *index, struct error *error) {
    AUTO(PQclear)
    PGresult *earlier = pg_query(
        setup->conn, error,
        "SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_index JOIN pg_class c ON c.oid = indexrelid"
        " WHERE indrelid = $1 AND relname ~ ('_' || $3 || '_[0-9a-f]{8}$') AND NOT relispartition"
        "  AND c.oid IS DISTINCT FROM to_regclass($2)",
        PG_NUMBER(setup->table->oid), index->name, index->purpose->tag);

    for (int row = 0; earlier && row < PQntuples(earlier); row++) {
        const char *name = pg_text(earlier, row, 0);
        if (!setup->script && !drop_index(setup, name, setup->table->partitioned, error))
            return false;
        setup_announce(setup, "drop index %s, which served an earlier config", name);
        if (setup->script)
            text_format(setup->script, "DROP INDEX IF EXISTS %s;\n", name);
    }
    return earlier != NULL;
}

static bool build_online(struct setup *setup, const struct relation *relation, const struct index *index,
                         struct error *error) {
    AUTO(PQclear)
    PGresult *old = pg_query(
        setup->conn, error,
        "SELECT string_agg('process ' || pid, ', ') FROM pg_stat_activity WHERE datname = current_database()"
        " AND backend_type = 'client backend' AND backend_xmin IS NOT NULL AND xact_start < now() - interval '1s'");

    if (!old || !setup_await_users(setup, relation->oid, error))
        return false;
    if (pg_text(old, 0, 0))
        output_note("%s: the index may have to wait for older transactions: %s", setup->database->name,
                    pg_text(old, 0, 0));
    if (build(setup, relation, index, error))
        return true;
    if (strcmp(error->sqlstate, "42P17") == 0 || strcmp(error->sqlstate, "0A000") == 0)
        error_hint(
            error,
            "The config's pending may depend only on the row's own columns: not on the time, nor on other tables.");
    return error_prefix(error, "could not index the %s rows of table %s", index->purpose->rows,
                        setup->table->qualified);
}

static bool add_index(struct setup *setup, const struct purpose *purpose, struct error *error) {
    const struct table *table = setup->table;
    struct relation relation = {table->oid, table->schema_name, table->table_name, table->partitioned};
    AUTO(index_free) struct index index = index_of(purpose, &relation);

    if (!setup->script && !build_online(setup, &relation, &index, error))
        return false;
    setup_announce(setup, "index the %s rows of table %s", purpose->rows, table->qualified);
    if (setup->script)
        text_format(setup->script, "DROP INDEX IF EXISTS %s;\nCREATE INDEX %s ON %s %s;\n", index.name,
                    index.bare_name, index.table, purpose->definition);
    return drop_earlier(setup, &index, error);
}

static bool index_pending(struct setup *setup, struct error *error) {
    const struct table *table = setup->table;

    if (table->order_indexed || setup->database->after_publish == AFTER_KEEP)
        return true;
    bool partial = strcmp(table->pending_sql, "(true)") != 0;
    AUTO(free)
    char *definition = must_format("(%s)%s%s", table->order_sql, partial ? " WHERE " : "",
                                   partial ? table->pending_sql : "");
    return add_index(setup, &(struct purpose){"pending", "outboxd", definition}, error);
}

static bool index_published(struct setup *setup, struct error *error) {
    if (!setup->database->retention_ms || retention_check(setup->conn, setup->database, setup->table, error))
        return true;
    if (error->kind != ERROR_NEEDS_INIT)
        return false;
    AUTO(free) char *definition = retention_index_sql(setup->table);
    return add_index(setup, &(struct purpose){"published", "retention", definition}, error);
}

bool setup_index(struct setup *setup, struct error *error) {
    return index_pending(setup, error) && index_published(setup, error);
}
