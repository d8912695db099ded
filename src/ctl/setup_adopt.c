/* Adoption: give the table an order, settle what becomes of the rows that are pending already, and record
 * both. The record comes last, so that no event flows before the old rows have their place. */
#include "ctl/output.h"
#include "ctl/setup.h"
#include "pg/columns.h"

#include <inttypes.h>

enum {
    SHARDS = 64
};

static bool keeps(const struct setup *setup) {
    return setup->database->after_publish == AFTER_KEEP;
}

/* Whether the fate of the pending rows is still open. Rows numbered 0 are left by a run that was cut
 * short after it had added the order column. */
static bool is_undecided(struct setup *setup, const struct registration *record, bool *undecided,
                         struct error *error) {
    const struct table *table = setup->table;

    *undecided = !record->recorded || record->keeps != keeps(setup) || record->skip_in_doubt ||
                 (!keeps(setup) && !table->order_sql);
    if (*undecided || keeps(setup) || table->order_indexed || record->first_seq > 0)
        return true;

    AUTO(free)
    char *sql = must_format("SELECT FROM %s WHERE %s AND %s = 0 LIMIT 1", table->qualified,
                            table->pending_sql, table_quoted(table, ROLE_SEQUENCE));
    AUTO(PQclear) PGresult *unnumbered = pg_query(setup->conn, error, sql);
    *undecided = unnumbered && PQntuples(unnumbered) > 0;
    return unnumbered != NULL;
}

/* Under "keep" the flow begins at the slot. Rows may have come since a run that ended without making one. */
static bool lacks_slot(struct setup *setup, const struct registration *record, bool *lacks,
                       struct error *error) {
    AUTO(PQclear)
    PGresult *streams = pg_query(setup->conn, error, "SELECT FROM outboxd.streams WHERE table_id = $1",
                                 PG_NUMBER(record->id));

    *lacks = PQntuples(streams) == 0;
    return streams != NULL;
}

bool setup_check_existing(struct setup *setup, const struct registration *record, struct error *error) {
    const struct table *table = setup->table;
    bool leaves_keep = record->keeps && !keeps(setup);
    bool undecided = false;

    if (!is_undecided(setup, record, &undecided, error) ||
        (!undecided && keeps(setup) && !lacks_slot(setup, record, &undecided, error)))
        return false;
    if (!undecided && setup->existing != EXISTING_UNSAID && !setup->predecessor)
        output_note("%s: table %s is adopted already, so --existing changes nothing", setup->database->name,
                    table->qualified);
    if (!undecided || setup->existing == EXISTING_SKIP ||
        (setup->existing == EXISTING_PUBLISH && !keeps(setup)))
        return true;

    AUTO(free)
    char *sql = must_format("SELECT count(*) FROM %s WHERE %s", table->qualified, table->pending_sql);
    AUTO(PQclear) PGresult *pending = pg_query(setup->conn, error, sql);
    if (!pending)
        return error_prefix(error, "could not count the pending rows");
    int64_t count = pg_integer(pending, 0, 0);
    if (count == 0 && (!leaves_keep || setup->existing != EXISTING_UNSAID))
        return true;
    error_set(error, ERROR_NEEDS_INIT, "table %s has %" PRId64 " pending %s%s", table->qualified, count,
              count == 1 ? "row" : "rows",
              leaves_keep ? ", and \"keep\" left no mark on those that it published" : "");
    if (keeps(setup))
        return error_hint(
            error,
            "With after_publish = \"keep\" the relay starts at the slot and cannot publish them. "
            "Run init with --existing=skip to leave them, or drain them first with \"mark\" or \"delete\".");
    return error_hint(
        error,
        "Run init with --existing=publish to send them to Kafka, or with --existing=skip to leave them untouched.");
}

static const char *free_column_name(const struct table *table, struct error *error) {
    static const char *const names[] = {"seq", SPARE_ORDER_COLUMN};

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        bool taken = false;
        for (size_t column = 0; column < table->shape.column_count; column++)
            taken |= column_names_match(table->shape.columns[column].name, names[i]);
        if (!taken)
            return names[i];
    }
    error_set(error, ERROR_TABLE, "column \"" SPARE_ORDER_COLUMN "\" of table %s no longer gives an order",
              table->qualified);
    error_hint(
        error,
        "Make it NOT NULL and drawn from a sequence with CACHE 1, INCREMENT 1 and NO CYCLE; or drop it.");
    return NULL;
}

/* An identity needs no grant, but before PostgreSQL 17 an insert straight into a partition does not get
 * it. There, a plain sequence that everyone may use does the same. */
static void add_sequence_sql(const struct table *table, const char *column, const char *owner,
                             struct text *sql) {
    AUTO(free) char *schema = pg_quote_identifier(table->schema_name);
    AUTO(free) char *name = must_format("%s.outboxd_order_%" PRIu32, schema, table->oid);
    AUTO(free) char *literal = pg_quote_literal(name);

    text_format(sql, "CREATE SEQUENCE %s;\nALTER SEQUENCE %s OWNER TO %s;\n", name, name, owner);
    text_format(sql, "ALTER SEQUENCE %s OWNED BY %s.%s;\n", name, table->qualified, column);
    text_format(sql, "GRANT USAGE ON SEQUENCE %s TO PUBLIC;\n", name);
    text_format(sql, "ALTER TABLE %s ALTER %s SET DEFAULT nextval(%s)", table->qualified, column, literal);
}

static void imagine_order_column(struct table *table, const char *name) {
    struct shape *shape = &table->shape;

    shape->columns = must_resize(shape->columns, shape->column_count + 1, sizeof *shape->columns);
    shape->columns[shape->column_count] =
        (struct column){.name = must_strdup(name), .quoted = must_strdup(name), .kind = COLUMN_OTHER};
    shape->roles[ROLE_SEQUENCE] = shape->column_count++;
    table->order_sql = must_format("(%s + 0)", name);
}

/* A constant default takes no rewrite of the table: the rows that are there read as 0. */
static bool add_order_column(struct setup *setup, struct error *error) {
    struct table *table = setup->table;
    const char *name = free_column_name(table, error);
    AUTO(text_free) struct text sql = {0};

    if (!name)
        return false;
    text_format(&sql, "ALTER TABLE %s ADD %s bigint NOT NULL DEFAULT 0;\n", table->qualified, name);
    if (table->partitioned) {
        AUTO(PQclear)
        PGresult *owner =
            pg_query(setup->conn, error, "SELECT relowner::regrole FROM pg_class WHERE oid = $1",
                     PG_NUMBER(table->oid));
        if (!owner)
            return false;
        add_sequence_sql(table, name, pg_text(owner, 0, 0), &sql);
    } else {
        text_format(&sql,
                    "ALTER TABLE %s ALTER %s DROP DEFAULT, ALTER %s ADD GENERATED BY DEFAULT AS IDENTITY",
                    table->qualified, name, name);
    }
    if (!setup_apply(setup, error, text_string(&sql), "add the order column %s to table %s", name,
                     table->qualified))
        return false;
    if (!setup->script)
        return setup_describe(setup, error);
    imagine_order_column(table, name);
    return true;
}

/* A query for the number after the newest pending row, or NULL if there is none. */
static char *boundary_sql(const struct table *table, bool column_is_new) {
    return must_format("SELECT max(%s)::bigint + 1 FROM %s WHERE %s%s%s%s",
                       table_quoted(table, ROLE_SEQUENCE), table->qualified, table->pending_sql,
                       column_is_new ? " AND " : "", column_is_new ? table_quoted(table, ROLE_SEQUENCE) : "",
                       column_is_new ? " = 0" : "");
}

/* No row that commits after the record may fall below `first_seq`. A writer holds a lock on the sequence
 * from drawing its number until it ends, so those with lower numbers are waited for. */
static bool find_boundary(struct setup *setup, bool column_is_new, int64_t *first_seq, struct error *error) {
    const struct table *table = setup->table;
    AUTO(free) char *boundary = boundary_sql(table, column_is_new);
    AUTO(free)
    char *sql =
        must_format("SELECT (%s), coalesce(pg_sequence_last_value($1) + 1, 1), $1::regclass", boundary);
    AUTO(PQclear) PGresult *found = pg_query(setup->conn, error, sql, PG_NUMBER(table->sequence_oid));

    if (!found || !pg_text(found, 0, 0))
        return found != NULL;
    *first_seq = pg_integer(found, 0, 0);
    if (*first_seq <= pg_integer(found, 0, 1))
        return column_is_new || setup_await_users(setup, table->sequence_oid, error);
    AUTO(free) char *sequence = pg_quote_literal(pg_text(found, 0, 2));
    error_set(error, ERROR_TABLE,
              "the sequence of column %s of table %s is behind its rows, so new events would be skipped too",
              table_quoted(table, ROLE_SEQUENCE), table->qualified);
    return error_hint(error, "Run: SELECT setval(%s, %" PRId64 ");", sequence, *first_seq);
}

/* `boundary` is a query for first_seq, and `which` a condition on outboxd.tables. */
static void add_skip_sql(const struct table *table, const char *boundary, const char *which,
                         struct text *sql) {
    AUTO(free) char *witness = registry_witness_sql(table);
    AUTO(free) char *name = pg_quote_literal(table->qualified);
    AUTO(free) char *column = pg_quote_literal(table->shape.columns[table->shape.roles[ROLE_SEQUENCE]].name);
    AUTO(free)
    char *sequence = table->sequence_oid ? must_format("%" PRIu32, table->sequence_oid)
                                         : must_format("pg_get_serial_sequence(%s, %s)", name, column);

    text_format(sql, ";\nUPDATE outboxd.tables SET first_seq = coalesce((%s), first_seq)\n  WHERE %s;\n",
                boundary, which);
    text_format(
        sql,
        "UPDATE outboxd.tables outboxd_record SET skipped_in = pg_relation_filenode(%s),\n"
        "  last_skipped = (SELECT %s\n    FROM %s WHERE %s AND %s + 1::bigint = outboxd_record.first_seq LIMIT 1)\n  WHERE %s",
        sequence, witness, table->qualified, table->pending_sql, table_quoted(table, ROLE_SEQUENCE), which);
}

static bool record_table(struct setup *setup, const struct registration *record, const char *boundary,
                         struct error *error) {
    const struct table *table = setup->table;
    AUTO(free) char *schema = pg_quote_literal(table->schema_name);
    AUTO(free) char *name = pg_quote_literal(table->table_name);
    AUTO(free) char *which = registry_row_sql(table);
    const char *keep = keeps(setup) ? "true" : "false";
    AUTO(text_free) struct text sql = {0};

    if (record->recorded) {
        /* A hold on a row of the table names it by a number that may have just lost its meaning. */
        text_format(
            &sql,
            "UPDATE outboxd.tables SET keeps = %s, first_seq = DEFAULT, rewinds = rewinds + 1\n  WHERE %s;\n",
            keep, which);
        /* The stream must catch up from the table, as after polling. */
        if (!keeps(setup) && setup->existing != EXISTING_SKIP)
            text_format(&sql, "UPDATE outboxd.tables SET polled = true WHERE %s;\n", which);
        text_format(
            &sql,
            "DELETE FROM outboxd.holds WHERE NOT queued\n  AND table_id = (SELECT id FROM outboxd.tables WHERE %s)",
            which);
    } else {
        text_format(&sql,
                    "INSERT INTO outboxd.tables (schema_name, table_name, keeps) VALUES (%s, %s, %s);\n",
                    schema, name, keep);
        text_format(
            &sql,
            "INSERT INTO outboxd.leases (table_id, shard)\n  SELECT id, generate_series(0, %d) FROM outboxd.tables WHERE %s",
            SHARDS - 1, which);
    }
    if (setup->predecessor) {
        AUTO(free) char *slot = pg_quote_literal(setup->predecessor);
        text_format(&sql, ";\nUPDATE outboxd.tables SET paused = true, predecessor = %s WHERE %s", slot,
                    which);
    }
    if (boundary)
        add_skip_sql(table, boundary, which, &sql);
    return setup_apply(setup, error, text_string(&sql), "record table %s%s", table->qualified,
                       boundary ? ", skipping the rows that are pending now" : "");
}

/* A script cannot wait for writers as init does, so it locks them out while it looks. */
static bool script_skip(struct setup *setup, const struct registration *record, bool column_is_new,
                        struct error *error) {
    AUTO(free) char *boundary = boundary_sql(setup->table, column_is_new);
    AUTO(text_free) struct text steps = {0};
    struct text *script = setup->script;

    setup->script = &steps;
    bool recorded = record_table(setup, record, boundary, error);
    setup->script = script;
    AUTO(free)
    char *body =
        must_format("BEGIN\nLOCK TABLE %s IN SHARE MODE;%sEND", setup->table->qualified, text_string(&steps));
    AUTO(text_free) struct text tag = {0};
    for (text_add(&tag, "$outboxd"); strstr(body, text_string(&tag));)
        text_add(&tag, "_");
    text_format(script, "\nDO %s$ %s %s$;\n", text_string(&tag), body, text_string(&tag));
    return recorded;
}

bool setup_adopt(struct setup *setup, const struct registration *record, struct error *error) {
    bool column_is_new = !setup->table->order_sql;
    int64_t first_seq = INT64_MIN;
    bool undecided = false;

    if (!is_undecided(setup, record, &undecided, error))
        return false;
    if (!undecided)
        return true;
    if (keeps(setup) || setup->table->oid == 0)
        return record_table(setup, record, NULL, error);
    if (column_is_new && !add_order_column(setup, error))
        return false;
    if (setup->existing != EXISTING_SKIP)
        return setup_number(setup, error) && record_table(setup, record, NULL, error);
    if (setup->script)
        return script_skip(setup, record, column_is_new, error);
    if (!find_boundary(setup, column_is_new, &first_seq, error))
        return false;
    AUTO(free) char *boundary = first_seq == INT64_MIN ? NULL : must_format("%" PRId64, first_seq);
    return record_table(setup, record, boundary, error);
}
