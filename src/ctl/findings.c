#include "ctl/findings.h"

#include "base/clock.h"
#include "ctl/history.h"
#include "ctl/output.h"

enum {
    LAST_FAULT = FINDING_NOT_LAST,
    MOST_IDS_IN_COMMAND = 20,
    SHOWN_BYTES = 200, /* of an aggregate's id */
};

static const struct {
    const char *key;
    const char *words;
    bool listed;
} kinds[FINDING_COUNT] = {
    [FINDING_MISSING] = {"missing", "missing", true},
    [FINDING_OUT_OF_ORDER] = {"out_of_order", "out of order: a newer event of the aggregate came first",
                              true},
    [FINDING_NOT_LAST] = {"not_last",
                          "followed by a repeat of an older event, which compaction would keep instead",
                          true},
    [FINDING_DUPLICATED] = {"duplicated", "duplicated, which consumers must allow for", true},
    [FINDING_MENDED] = {"mended", "arrived late, and the newer events were sent again after"},
    [FINDING_COMMITTED_LATE] =
        {"committed_late",
         "came after a higher number of the aggregate, which is right if it committed later", true},
    [FINDING_EXPIRED] = {"expired", "removed by Kafka's retention"},
    [FINDING_COMPACTED] = {"compacted", "removed by compaction"},
    [FINDING_BEFORE_INIT] = {"before_init", "not in Kafka, but from before outboxctl init"},
};

struct findings {
    size_t limit;
    FILE *labels; /* "id\0aggregate id\0" */
    int64_t labels_size;
    int64_t counts[FINDING_COUNT];
    struct audit_event *events[FINDING_COUNT];
    int64_t faults_from_usec; /* negative if one has no time */
    int64_t faults_to_usec;
};

struct names {
    char *id;
    char *aggregate_id;
};

static size_t capacity(const struct findings *findings) {
    return GREATER(findings->limit, MOST_IDS_IN_COMMAND);
}

struct findings *findings_new(size_t limit, struct error *error) {
    AUTO(findings_free) struct findings *findings = must_malloc(sizeof *findings);

    *findings = (struct findings){limit, spool_new(error), .faults_from_usec = NEVER};
    for (size_t i = 0; i < FINDING_COUNT; i++)
        findings->events[i] = must_calloc(capacity(findings), sizeof(struct audit_event));
    return findings->labels ? TAKE(findings) : NULL;
}

void findings_free(struct findings *findings) {
    if (!findings)
        return;
    for (size_t i = 0; i < FINDING_COUNT; i++)
        free(findings->events[i]);
    spool_free(findings->labels);
    free(findings);
}

static void write_name(struct findings *findings, struct slice name, size_t most_bytes) {
    size_t size = name.data ? strnlen(name.data, LESSER(name.size, most_bytes)) : 0;

    (void)fwrite(size > 0 ? name.data : "", 1, size, findings->labels);
    (void)fputc('\0', findings->labels);
    findings->labels_size += (int64_t)size + 1;
}

bool findings_label(struct findings *findings, struct slice id, struct slice aggregate_id, int64_t *label,
                    struct error *error) {
    *label = findings->labels_size;
    write_name(findings, id, SIZE_MAX);
    write_name(findings, aggregate_id, SHOWN_BYTES);
    return spool_check(findings->labels, error);
}

static void names_free_at(struct names *names) {
    free(names->id);
    free(names->aggregate_id);
}

static char *read_name(FILE *labels) {
    char *name = NULL;
    size_t size = 0;

    if (getdelim(&name, &size, '\0', labels) >= 0)
        return name;
    free(name);
    return must_strdup("");
}

static struct names names_of(const struct findings *findings, const struct audit_event *event) {
    (void)fseeko(findings->labels, event->label, SEEK_SET);
    char *id = read_name(findings->labels);

    return (struct names){id, read_name(findings->labels)};
}

void findings_add(enum finding finding, const struct audit_event *event, void *context) {
    struct findings *findings = context;

    if ((size_t)findings->counts[finding] < capacity(findings))
        findings->events[finding][findings->counts[finding]] = *event;
    findings->counts[finding]++;
    if ((int)finding > LAST_FAULT)
        return;
    findings->faults_from_usec = LESSER(findings->faults_from_usec, event->time_usec);
    findings->faults_to_usec = GREATER(findings->faults_to_usec, event->time_usec);
}

static int64_t fault_count(const struct findings *findings) {
    int64_t count = 0;

    for (size_t i = 0; i <= LAST_FAULT; i++)
        count += findings->counts[i];
    return count;
}

bool findings_have_faults(const struct findings *findings) {
    return fault_count(findings) > 0;
}

static size_t kept_count(const struct findings *findings, size_t kind) {
    return LESSER((size_t)findings->counts[kind], capacity(findings));
}

static int compare_ranks(const void *left, const void *right) {
    const struct audit_event *a = left;
    const struct audit_event *b = right;

    return COMPARE(a->rank, b->rank);
}

static void show_kind(struct findings *findings, size_t kind, json_object *report) {
    AUTO(grid_free) struct grid *grid = grid_new("|EVENT|AGGREGATE|TOPIC|TIME");
    json_object *group = must(json_object_new_object());
    size_t shown = LESSER(kept_count(findings, kind), findings->limit);

    json_object_object_add(report, kinds[kind].key, group);
    json_set_integer(group, "count", findings->counts[kind]);
    json_object *list = json_set_array(group, "events");
    qsort(findings->events[kind], kept_count(findings, kind), sizeof(struct audit_event), compare_ranks);
    for (const struct audit_event *event = findings->events[kind]; event < findings->events[kind] + shown;
         event++) {
        AUTO(names_free) struct names names = names_of(findings, event);
        const char *time = event->time_usec < 0 ? NULL : TIME_TEXT(event->time_usec);
        json_object *item = json_append_object(list);
        json_set_text(item, "event_id", names.id);
        json_set_text(item, "aggregate_id", names.aggregate_id);
        json_set_text(item, "topic", event->topic->name);
        json_set_text(item, "time", time);
        const char *cells[] = {"  ", names.id, names.aggregate_id, event->topic->name, time ? time : "-"};
        for (size_t i = 0; i < COUNT_OF(cells); i++)
            grid_cell(grid, "%s", cells[i]);
    }
    if (findings->counts[kind] == 0)
        return;
    output_line("  %s %s", COUNT_TEXT(findings->counts[kind]), kinds[kind].words);
    if (kinds[kind].listed)
        grid_print(grid);
    if (kinds[kind].listed && findings->counts[kind] > (int64_t)shown)
        output_line("    and %s more; --limit lists more",
                    COUNT_TEXT(findings->counts[kind] - (int64_t)shown));
}

/* For a shell. Bytes that could not be shown are spelt as bash reads them. */
static void add_argument(struct text *command, const char *option, const char *value) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.,:/+@";
    AUTO(text_free) struct text printable = {0};

    text_add_printable(&printable, slice_of(value), SIZE_MAX);
    text_format(command, " %s ", option);
    if (*value && value[strspn(value, plain)] == '\0') {
        text_add(command, value);
        return;
    }
    bool spelt = strcmp(text_string(&printable), value) != 0;
    text_add(command, spelt ? "$'" : "'");
    for (const char *at = value; *at; at++)
        if (spelt && !strchr(plain, *at))
            text_format(command, "\\x%02x", (unsigned char)*at);
        else
            text_add_bytes(command, *at == '\'' ? "'\\''" : at, *at == '\'' ? 4 : 1);
    text_add(command, "'");
}

static char *mend_command(const struct findings *findings, const struct ctl *ctl, const char *database) {
    struct text command = {0};

    text_add(&command, "outboxctl");
    if (strcmp(ctl->config_path, DEFAULT_CONFIG_PATH) != 0)
        add_argument(&command, "-c", ctl->config_path);
    add_argument(&command, "-d", database);
    text_add(&command, " replay");
    if (fault_count(findings) > MOST_IDS_IN_COMMAND && findings->faults_from_usec >= 0) {
        add_argument(&command, "--since", TIME_TEXT(findings->faults_from_usec));
        add_argument(&command, "--until", TIME_TEXT(findings->faults_to_usec + 1));
    } else if (fault_count(findings) > MOST_IDS_IN_COMMAND) {
        text_add(&command, " --all");
    } else {
        for (size_t kind = 0; kind <= LAST_FAULT; kind++)
            for (size_t i = 0; i < kept_count(findings, kind); i++) {
                AUTO(names_free) struct names names = names_of(findings, &findings->events[kind][i]);
                add_argument(&command, "--id", names.id);
            }
    }
    return text_take(&command);
}

bool findings_show(struct findings *findings, const struct ctl *ctl, const char *database,
                   json_object *report, struct error *error) {
    if (!spool_rewind(findings->labels, error))
        return false;
    for (size_t kind = 0; kind < FINDING_COUNT; kind++)
        show_kind(findings, kind, report);
    if (findings->counts[FINDING_OUT_OF_ORDER] + findings->counts[FINDING_COMMITTED_LATE] > 0)
        output_line(
            "  Writers commit in the order of the events' numbers only if they lock the aggregate's row first.");

    AUTO(free) char *command = findings_have_faults(findings) ? mend_command(findings, ctl, database) : NULL;
    json_set_text(report, "replay", command);
    if (command)
        output_line("  To mend this, run: %s", command);
    else
        output_line("  none is missing or out of order");
    return spool_check(findings->labels, error);
}
