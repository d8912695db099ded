/* The table has no index by aggregate, so each query scans it and joins by outboxd.aggregate_key(). Names of
 * our own start with outboxd_, since the table's columns go unqualified. */
#include "ctl/selection.h"

#include "base/clock.h"
#include "pg/columns.h"
#include "pg/rows.h"

#include <inttypes.h>

/* A mark bears the time at which its transaction began. */
#define LONGEST_MARK_USEC (INT64_C(600) * 1000000)

typedef char *column_reader(const struct table *table, size_t column);

/* A row of the table, or of outboxd.skipped, as SQL. */
struct form {
    column_reader *column;
    char *aggregate;
    char *rank;
    const char *time;
    const char *created;
    const char *skipped_and_message;
    const char *from;
    struct text chosen;
    char *carried; /* may follow a chosen event */
};

static void form_free_at(struct form *form) {
    free(form->aggregate);
    free(form->rank);
    text_free(&form->chosen);
    free(form->carried);
}

/* A logical message has no columns, but its id is known. */
static char *stored_sql(const struct table *table, size_t column) {
    if (column == NO_COLUMN)
        return must_strdup("NULL::bytea");
    AUTO(free) char *value = rows_stored_sql(table, column);
    if (column != table->shape.roles[ROLE_ID])
        return TAKE(value);
    return must_format("CASE WHEN message IS NULL THEN %s ELSE convert_to(event_id, 'SQL_ASCII') END", value);
}

/* Adds that the column in `role` has one of the values that the option was given, if it was. */
static void add_choice(struct text *sql, const struct table *table, const struct form *form,
                       const struct ctl *ctl, const char *option, enum role role) {
    const struct column *column = table_column(table, role);
    AUTO(free) char *bytes = form->column(table, table->shape.roles[role]);
    AUTO(text_free) struct text values = {0};

    for (const struct given_option *given = ctl->options; given < ctl->options + ctl->option_count; given++) {
        if (strcmp(given->name, option) != 0)
            continue;
        AUTO(free) char *literal = pg_quote_literal(given->value);
        text_format(&values,
                    column && column->kind == COLUMN_BYTEA ? "%s%s::bytea" : "%sconvert_to(%s, 'SQL_ASCII')",
                    values.size ? ", " : "", literal);
    }
    if (values.size > 0)
        text_format(sql, " AND %s IN (%s)", bytes, text_string(&values));
}

static void add_choices(struct form *form, const struct history *history, const struct ctl *ctl) {
    const struct table *table = history->outbox.table;

    history_add_range(&form->chosen, form->time, history->since_usec, history->until_usec);
    add_choice(&form->chosen, table, form, ctl, "aggregate-type", ROLE_AGGREGATE_TYPE);
    add_choice(&form->chosen, table, form, ctl, "aggregate-id", ROLE_AGGREGATE_ID);
    add_choice(&form->chosen, table, form, ctl, "id", ROLE_ID);
}

static struct form table_form(const struct history *history) {
    const struct table *table = history->outbox.table;

    return (struct form){
        .column = rows_bytes_sql,
        .aggregate = rows_key_sql(table),
        .rank = must_strdup(history->rank_sql),
        .time = history->time_sql ? history->time_sql : "NULL::timestamptz",
        .created = table->created_sql ? table->created_sql : "NULL::timestamptz",
        .skipped_and_message = "0::bigint, NULL::bytea",
        .from = table->qualified,
        .carried = must_strdup(history->published_sql),
    };
}

/* A skipped event is history once it has been replayed. Until then it goes only if it is asked for. */
static struct form skipped_form(const struct history *history, const struct ctl *ctl) {
    const struct table *table = history->outbox.table;
    AUTO(free) char *seq = stored_sql(table, table->shape.roles[ROLE_SEQUENCE]);
    struct form form = {
        .column = stored_sql,
        .aggregate = must_strdup("aggregate"),
        .rank = must_format(
            "coalesce(CASE WHEN message IS NULL THEN encode(%s, 'escape')::bigint END, " UNNUMBERED_SQL ")",
            seq),
        .time = "skipped_at",
        .created = "skipped_at",
        .skipped_and_message = "seq, message",
        .from = "outboxd.skipped",
        .carried = must_format("table_id = %s", history->outbox.id),
    };

    if (ctl_option(ctl, "skipped") || ctl_option(ctl, "id")) {
        text_add(&form.chosen, ctl_option(ctl, "skipped") ? "replayed_at IS NULL" : "true");
    } else {
        /* It outlives the rows that followed it, and alone it would be the last word. */
        text_add(&form.chosen, "replayed_at IS NOT NULL");
        history_add_range(&form.chosen, form.time, history->kept_since_usec, NEVER);
    }
    add_choices(&form, history, ctl);
    return form;
}

static void add_fields(struct text *sql, const struct history *history, const struct form *form,
                       const char *standing) {
    const struct table *table = history->outbox.table;

    text_format(sql, "SELECT %s, %s, %s, %s, ctid, %s, %s", form->aggregate, form->rank, form->time,
                form->created, standing, form->skipped_and_message);
    for (size_t i = 0; i < table->shape.column_count; i++) {
        AUTO(free) char *value = form->column(table, i);
        text_format(sql, ", %s", history_reads(history, i) ? value : "NULL::bytea");
    }
}

static void add_events(struct text *sql, const struct history *history, const struct form *form,
                       const char *also) {
    AUTO(free) char *standing = must_format("(%s)::integer", text_string(&form->chosen));

    add_fields(sql, history, form, standing);
    text_format(sql,
                " FROM %s, outboxd_chosen WHERE outboxd_aggregate = %s AND %s AND (%s OR %s)"
                " AND %s >= (SELECT min(outboxd_rank) FROM outboxd_chosen) AND %s >= outboxd_rank"
                " AND (outboxd_rank = " UNNUMBERED_SQL " AND %s < outboxd_time) IS NOT TRUE",
                form->from, form->aggregate, form->carried, also, text_string(&form->chosen), form->rank,
                form->rank, form->time);
}

char *selection_sql(const struct history *history, const struct ctl *ctl) {
    AUTO(form_free) struct form retained = table_form(history);
    AUTO(form_free) struct form skipped = skipped_form(history, ctl);
    const struct form *forms[] = {&retained, &skipped};
    struct text sql = {0};

    text_add(&retained.chosen, ctl_option(ctl, "skipped") ? "false" : "true");
    add_choices(&retained, history, ctl);
    text_add(&sql, "WITH outboxd_chosen (outboxd_aggregate, outboxd_rank, outboxd_time) AS MATERIALIZED ("
                   "SELECT aggregate, min(rank), min(time) FROM (");
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        text_format(&sql, "%sSELECT %s, %s, %s FROM %s WHERE %s AND %s", i > 0 ? " UNION ALL " : "",
                    forms[i]->aggregate, forms[i]->rank, forms[i]->time, forms[i]->from, forms[i]->carried,
                    text_string(&forms[i]->chosen));
    text_add(&sql, ") chosen (aggregate, rank, time) GROUP BY 1) ");
    add_events(&sql, history, &retained, "true");
    text_add(&sql, " UNION ALL ");
    add_events(&sql, history, &skipped, "replayed_at IS NOT NULL");
    text_add(&sql, " ORDER BY 1, 2, 3, 4, 5");
    return text_take(&sql);
}

/* A pending event may be in Kafka already. If it is held, or no instance is at work, it will be sent again
 * anyway. */
static void add_newer(struct text *sql, const struct history *history, const struct form *form,
                      const struct frontier *frontiers, size_t count) {
    const struct outbox *outbox = &history->outbox;
    AUTO(text_free) struct text aggregates = {0};
    AUTO(text_free) struct text sent = {0};
    AUTO(text_free) struct text seen = {0};
    int64_t least = INT64_MAX;

    for (size_t i = 0; i < count; i++) {
        text_format(&aggregates, "%s%" PRId64, i > 0 ? "," : "", frontiers[i].aggregate);
        text_format(&sent, "%s%" PRId64, i > 0 ? "," : "", frontiers[i].sent);
        text_format(&seen, "%s%" PRId64, i > 0 ? "," : "", frontiers[i].seen);
        least = LESSER(least, frontiers[i].sent);
    }
    text_format(
        sql,
        " FROM %s, unnest('{%s}'::bigint[], '{%s}'::bigint[], '{%s}'::bigint[])"
        " outboxd_frontier (outboxd_aggregate, outboxd_sent, outboxd_seen) WHERE outboxd_aggregate = %s"
        " AND %s > '%" PRId64 "' AND %s > outboxd_sent",
        form->from, text_string(&aggregates), text_string(&sent), text_string(&seen), form->aggregate,
        form->rank, least, form->rank);
    if (outbox->database->after_publish == AFTER_KEEP) {
        text_format(sql, " AND %s", history->published_sql);
        return;
    }
    text_format(sql, " AND %s AND (%s", history->unskipped_sql, outbox->table->published_sql);
    if (outbox->table->marks_time)
        history_add_range(sql, history->time_sql, history->now_usec - LONGEST_MARK_USEC, NEVER);
    text_format(
        sql,
        " OR %s AND %s >= '%" PRId64
        "' AND EXISTS (SELECT FROM outboxd.instances WHERE table_id = %s AND expires_at > now() AND state <> 'paused'))"
        " AND NOT EXISTS (SELECT FROM (SELECT aggregate FROM outboxd.holds WHERE table_id = %s) outboxd_hold (outboxd_held)"
        " WHERE outboxd_held = outboxd_aggregate AND %s)",
        outbox->table->pending_sql, form->rank, outbox->table->first_seq, outbox->id, outbox->id,
        outbox->table->pending_sql);
}

char *selection_newest_sql(const struct history *history, const struct frontier *frontiers, size_t count) {
    AUTO(form_free) struct form form = table_form(history);
    struct text sql = {0};

    text_format(&sql, "SELECT outboxd_aggregate, outboxd_sent, max(%s)", form.rank);
    add_newer(&sql, history, &form, frontiers, count);
    text_add(&sql, " GROUP BY 1, 2 ORDER BY 1");
    return text_take(&sql);
}

char *selection_newer_sql(const struct history *history, const struct frontier *frontiers, size_t count) {
    bool keeps = history->outbox.database->after_publish == AFTER_KEEP;
    AUTO(form_free) struct form form = table_form(history);
    AUTO(free)
    char *standing =
        must_format("%d * (%s IS TRUE)::integer + %d * (%s > outboxd_seen)::integer", STANDING_PENDING,
                    keeps ? "false" : history->outbox.table->pending_sql, STANDING_UNSEEN, form.rank);
    struct text sql = {0};

    add_fields(&sql, history, &form, standing);
    add_newer(&sql, history, &form, frontiers, count);
    text_add(&sql, " ORDER BY 1, 2");
    return text_take(&sql);
}
