#include "ctl/survey.h"

static const char table_sql[] =
    "SELECT paused, (SELECT count(*) FROM outboxd.holds WHERE table_id = $1),"
    "  (SELECT slot FROM outboxd.streams WHERE table_id = $1) FROM outboxd.tables WHERE id = $1";

static const char instances_sql[] =
    "SELECT host, pid, version, source, state, ceil(events_per_second)::bigint,"
    "  greatest(0, extract(epoch FROM now() - started_at) * 1000)::bigint,"
    "  (SELECT count(*) FROM outboxd.leases WHERE table_id = $1 AND instance = instances.id)"
    " FROM outboxd.instances WHERE table_id = $1 AND expires_at > now() ORDER BY host, pid";

static const char faults_sql[] =
    "SELECT coalesce(kind, ''), coalesce(message, ''), coalesce(hint, ''), max(age_ms) FROM outboxd.instances,"
    "  json_to_recordset(faults::json) fault (kind text, message text, hint text, age_ms bigint)"
    " WHERE table_id = $1 AND expires_at > now() GROUP BY 1, 2, 3 ORDER BY 4 DESC, 2";

bool survey_take(const struct outbox *outbox, struct survey *survey, struct error *error) {
    struct pg_conn *conn = outbox->conn;
    AUTO(PQclear) PGresult *table = pg_query(conn, error, table_sql, outbox->id);

    survey->instances = table ? pg_query(conn, error, instances_sql, outbox->id) : NULL;
    survey->faults = survey->instances ? pg_query(conn, error, faults_sql, outbox->id) : NULL;
    if (!survey->faults)
        return false;
    survey->paused = pg_boolean(table, 0, 0);
    survey->held = pg_integer(table, 0, 1);
    survey->slot = pg_text(table, 0, 2) ? must_strdup(pg_text(table, 0, 2)) : NULL;
    for (int row = 0; row < PQntuples(survey->instances); row++)
        survey->events_per_second += pg_integer(survey->instances, row, INSTANCE_RATE);
    survey->backlog = (struct backlog){.pending = -1, .oldest_ms = -1};
    return (!survey->slot || slot_inspect(conn, survey->slot, &survey->slot_facts, error)) &&
           (outbox->database->after_publish == AFTER_KEEP ||
            backlog_read(conn, outbox->table, outbox->table->first_seq, &survey->backlog, error));
}

void survey_free_at(struct survey *survey) {
    PQclear(survey->instances);
    PQclear(survey->faults);
    free(survey->slot);
}
