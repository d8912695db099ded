#include "relay/guard.h"

#include "base/clock.h"

#include <inttypes.h>

#define USEC_SQL(time) "(date_part('epoch', " time ") * 1e6)::int8 - 946684800000000"

enum field {
    IDENTITY,
    SAME_TABLE,
    REWINDS,
    PAUSED,
    POLLED,
    HAS_HOLDS,
    UNFLUSHED,
    SNAPSHOT,
    SERVER_USEC,
    SERVER_START_USEC,
};

const char guard_server_start_sql[] = USEC_SQL("pg_postmaster_start_time()");

/* A catalog row's xmin changes with every DDL on it, and not with VACUUM or ANALYZE. */
static char *build_sql(const struct table *table, enum guard_depth depth) {
    AUTO(free) char *name = pg_quote_literal(table->qualified);
    AUTO(text_free) struct text more = {0};

    if (depth == GUARD_THOROUGH)
        text_format(&more,
                    ", keeps, current_setting('transaction_read_only'),"
                    " (SELECT xmin FROM pg_class WHERE oid = %1$" PRIu32 "::oid),"
                    " (SELECT string_agg(xmin::text, ' ') FROM pg_attribute"
                    "  WHERE attrelid = %1$" PRIu32 "::oid AND attnum > 0),"
                    " (SELECT count(*) FROM pg_index WHERE indrelid = %1$" PRIu32 "::oid AND indisvalid),"
                    " (SELECT xmin FROM pg_sequence WHERE seqrelid = %2$" PRIu32 "::oid)",
                    table->oid, table->sequence_oid);
    return must_format("SELECT concat_ws(',', first_seq, %1$s, pg_relation_filenode(%2$" PRIu32 "::oid)%3$s),"
                       " to_regclass(%4$s)::oid = %5$" PRIu32 "::oid, rewinds, paused, polled,"
                       " EXISTS (SELECT FROM outboxd.holds WHERE table_id = %6$" PRId64 "),"
                       " pg_current_wal_insert_lsn() > pg_current_wal_flush_lsn(), pg_current_snapshot(),"
                       " " USEC_SQL("clock_timestamp()") ", %1$s"
                                                         " FROM outboxd.tables WHERE id = %6$" PRId64,
                       guard_server_start_sql, table->sequence_oid, text_string(&more), name, table->oid,
                       table->id);
}

struct guard *guard_new(struct pg_conn *conn, const struct table *table, struct error *error) {
    struct guard *guard = must_calloc(1, sizeof *guard);

    for (enum guard_depth depth = 0; depth < GUARD_DEPTHS; depth++) {
        guard->sql[depth] = build_sql(table, depth);
        struct pg_statement statement = guard_statement(guard, depth);
        AUTO(PQclear) PGresult *result = pg_run(conn, &statement, error);
        if (!result) {
            guard_free(guard);
            return NULL;
        }
        guard_take(guard, depth, result);
    }
    return guard;
}

void guard_free(struct guard *guard) {
    if (!guard)
        return;
    for (size_t i = 0; i < GUARD_DEPTHS; i++) {
        free(guard->sql[i]);
        free(guard->identity[i]);
    }
    snapshot_free(&guard->snapshot);
    free(guard);
}

struct pg_statement guard_statement(const struct guard *guard, enum guard_depth depth) {
    return (struct pg_statement){guard->sql[depth], .often = true};
}

void guard_take(struct guard *guard, enum guard_depth depth, const PGresult *result) {
    if (PQntuples(result) == 0) {
        guard->changed = true;
        return;
    }
    if (!guard->identity[depth]) {
        guard->identity[depth] = must_strdup(pg_text(result, 0, IDENTITY));
        guard->server_start_usec = pg_integer(result, 0, SERVER_START_USEC);
    }
    guard->changed |= strcmp(guard->identity[depth], pg_text(result, 0, IDENTITY)) != 0 ||
                      !pg_boolean(result, 0, SAME_TABLE);
    guard->rewinds = pg_integer(result, 0, REWINDS);
    guard->paused = pg_boolean(result, 0, PAUSED);
    guard->polled = pg_boolean(result, 0, POLLED);
    guard->has_holds = pg_boolean(result, 0, HAS_HOLDS);
    guard->unflushed = pg_boolean(result, 0, UNFLUSHED);
    snapshot_parse(&guard->snapshot, pg_text(result, 0, SNAPSHOT));
    guard->server_usec = pg_integer(result, 0, SERVER_USEC);
    guard->clock_offset_usec = clock_usec() - guard->server_usec;
}
