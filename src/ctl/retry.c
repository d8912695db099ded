/* outboxctl retry: makes holds due. The daemon does the trying. */
#include "ctl/outbox.h"
#include "ctl/output.h"

/* In batches, so that the daemon never waits long for a row; and never waiting for one while it has others,
 * which could deadlock. A row that is locked is being tried. Gives the count and the last key of a batch. */
static const char batch_sql[] =
    "WITH batch AS (SELECT aggregate FROM outboxd.holds WHERE table_id = $1"
    "  AND aggregate >= coalesce($2::bigint, '-9223372036854775808') AND aggregate IS DISTINCT FROM $2"
    "  AND ($3::text IS NULL OR topic = $3) ORDER BY aggregate LIMIT 2000 FOR UPDATE SKIP LOCKED),"
    " asked AS (UPDATE outboxd.holds SET retry_at = '-infinity'"
    "  WHERE table_id = $1 AND aggregate = ANY (ARRAY(TABLE batch)))"
    " SELECT count(*), max(aggregate) FROM batch";

static bool ask_for_all(const struct outbox *outbox, const char *topic, int64_t *count, struct error *error) {
    for (int64_t last = 0;;) {
        AUTO(PQclear)
        PGresult *batch =
            pg_query(outbox->conn, error, batch_sql, outbox->id, *count ? PG_NUMBER(last) : NULL, topic);
        if (!batch || pg_integer(batch, 0, 0) == 0)
            return batch != NULL;
        *count += pg_integer(batch, 0, 0);
        last = pg_integer(batch, 0, 1);
        progress_show("asking for tries", *count, 0);
    }
}

static bool ask_for_one(const struct outbox *outbox, const char *id, int64_t *count, struct error *error) {
    AUTO(PQclear)
    PGresult *asked = pg_query(
        outbox->conn, error,
        "UPDATE outboxd.holds SET retry_at = '-infinity' WHERE table_id = $1 AND event_id = $2 RETURNING 1",
        outbox->id, id);

    *count = PQntuples(asked);
    return asked != NULL;
}

/* An id need be held in only one of the databases. */
static bool id_was_found;

static bool retry_database(struct ctl *ctl, const struct database_settings *database, json_object *report,
                           struct error *error) {
    const char *id = ctl->operand_count > 0 ? ctl->operands[0] : NULL;
    const char *topic = ctl_option(ctl, "topic");
    AUTO(outbox_close) struct outbox outbox = {0};
    int64_t count = 0;

    if (!outbox_open(&outbox, database, id ? PG_ADMIN : PG_RELAY, error) ||
        !(id ? ask_for_one(&outbox, id, &count, error) : ask_for_all(&outbox, topic, &count, error)))
        return false;
    json_set_integer(report, "retried", count);
    id_was_found |= count > 0;
    if (count > 0) {
        output_line("%s: %s held event%s will be tried again now. For the outcome, run: outboxctl held",
                    database->name, COUNT_TEXT(count), plural(count));
        return outbox_note_if_still(&outbox, error);
    }
    if (!id)
        output_line("%s: nothing is held%s%s", database->name, topic ? " for topic " : "",
                    topic ? topic : "");
    return !id || id_was_found || database != &ctl->databases[ctl->database_count - 1] ||
           outbox_not_held(id, error);
}

static int run_retry(struct ctl *ctl) {
    if (ctl->operand_count > 0 && ctl_option(ctl, "topic"))
        return ctl_usage_error("give either an id or --topic");
    return ctl_each_database(ctl, retry_database);
}

const struct command retry_command = {
    .name = "retry",
    .operands = "[ID]",
    .summary = "try one held event again now, or all of them",
    .options = (const struct command_option[]){{"topic", "TOPIC", "only those for this topic"}, {0}},
    .most_operands = 1,
    .run = run_retry,
};
