/* The first rows are counted. The numbers after them are cut into stretches, and each is taken to be as
 * dense as its first rows, since holds and rollbacks leave gaps of any size. */
#include "pg/backlog.h"

#define EXACT_ROWS "20000"
#define STRETCHES "32"
#define SAMPLE_ROWS "100"

enum field {
    COUNTED,
    ESTIMATED,
    OLDEST_MS,
};

char *backlog_sql(const struct table *table) {
    const char *order = table->order_sql;
    AUTO(free)
    char *rows = must_format("FROM %s WHERE %s AND %s", table->qualified, table->pending_sql, order);
    struct text sql = {0};

    text_add(&sql, "SELECT outboxd_count, outboxd_rest, CASE WHEN outboxd_count = 0 THEN 0"
                   " WHEN isfinite(outboxd_created) THEN"
                   "  greatest(0, extract(epoch FROM clock_timestamp() - outboxd_created) * 1000)::bigint"
                   " ELSE -1 END");
    text_format(&sql,
                " FROM (SELECT count(*), min(seq), max(seq) FROM (SELECT %s %s >= $1::bigint"
                "  ORDER BY %s LIMIT " EXACT_ROWS
                ") head (seq)) head (outboxd_count, outboxd_first, outboxd_last)",
                order, rows, order);
    text_format(&sql,
                " LEFT JOIN LATERAL (SELECT (%s)::timestamptz %s = outboxd_first ORDER BY %s LIMIT 1)"
                "  oldest (outboxd_created) ON true",
                table->created_sql ? table->created_sql : "NULL", rows, order);
    text_format(&sql,
                " LEFT JOIN LATERAL (SELECT %s::numeric %s > outboxd_last AND outboxd_count = " EXACT_ROWS
                "  ORDER BY %s DESC LIMIT 1) newest (outboxd_end) ON true",
                order, rows, order);
    text_format(
        &sql,
        ", LATERAL (SELECT sum(CASE WHEN found < " SAMPLE_ROWS " THEN found"
        "   ELSE found * (outboxd_to::numeric - low + 1) / (high::numeric - low + 1) END)::bigint"
        "  FROM generate_series(1, " STRETCHES ") outboxd_part, LATERAL (SELECT"
        "   (outboxd_last + (outboxd_end - outboxd_last) * (outboxd_part - 1) / " STRETCHES ")::bigint,"
        "   (outboxd_last + (outboxd_end - outboxd_last) * outboxd_part / " STRETCHES ")::bigint)"
        "   stretch (outboxd_from, outboxd_to),"
        "  LATERAL (SELECT count(*), min(seq), max(seq) FROM (SELECT %s %s > outboxd_from"
        "   AND %s <= outboxd_to ORDER BY %s LIMIT " SAMPLE_ROWS ") sample (seq)) sample (found, low, high)"
        "  WHERE outboxd_end IS NOT NULL) rest (outboxd_rest)",
        order, rows, order, order);
    return text_take(&sql);
}

struct backlog backlog_of(const PGresult *result) {
    return (struct backlog){
        .pending = pg_integer(result, 0, COUNTED) + pg_integer(result, 0, ESTIMATED),
        .estimated = pg_text(result, 0, ESTIMATED) != NULL,
        .oldest_ms = pg_integer(result, 0, OLDEST_MS),
    };
}

bool backlog_read(struct pg_conn *conn, const struct table *table, int64_t lowest_seq,
                  struct backlog *backlog, struct error *error) {
    *backlog = (struct backlog){.pending = -1, .oldest_ms = -1};
    if (!table->order_indexed)
        return true;

    AUTO(free) char *sql = backlog_sql(table);
    AUTO(PQclear)
    PGresult *result = pg_run(
        conn, &(struct pg_statement){sql, PG_TEXT_VALUES(PG_NUMBER(lowest_seq)), .often = true}, error);
    if (result)
        *backlog = backlog_of(result);
    return result != NULL;
}
