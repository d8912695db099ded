/* Events and records are sorted by topic and id, which puts each event before its copies, and joined. What
 * comes of that is sorted by topic and key, newest first, and read twice: to sum up each key, then to judge
 * its events. Ids and keys go by 64-bit hashes.
 *
 * An absent event is lost unless there is evidence against that: the topic's settings allow its removal, the
 * partition shows that records are gone, and it is the kind of record that would have gone. */
#include "ctl/audit.h"

#include "base/clock.h"
#include "base/spool.h"

/* Between a record's timestamp and its row's: the wait for the mark, and two hosts' clocks. */
#define TOLERANCE_USEC (INT64_C(60) * 1000000)

/* An event and its copies, or a record that is no event's. */
struct trace {
    uint64_t id;
    uint64_t key;
    struct audit_event event; /* of a record, only the topic and the time */
    int64_t first_offset;
    int64_t last_offset;
    int32_t partition;
    int32_t key_hash; /* as the partitioner's; negative if there is no key */
    uint32_t copies;
    bool is_record;
};

/* All traces of one topic and key. */
struct summary {
    uint64_t key;
    int64_t count;
    int64_t aggregate;
    bool shared; /* by several aggregates */
    bool any_present;
    int64_t oldest_present; /* ranks */
    int64_t newest_present;
    int64_t marked_usec; /* the latest mark of an event that is present */
    bool any_erased;
    int64_t newest_erased; /* a tombstone that is absent, and old enough for that */
    int64_t stranger_usec; /* the time of the latest record that is no event's */
    int64_t end_offset;    /* just past the last record */
    int64_t end_arrival;   /* where the event of that record first arrived */
    int64_t last_arrival;  /* the highest offset at which any event did */
    bool ends_in_repeat;   /* the last record is an event's later copy */
};

/* One aggregate's events in one partition, from the newest back. */
struct walk {
    bool started;
    struct trace newer;    /* the one before this in the walk */
    bool newer_overtaken;  /* and not mended */
    struct trace earliest; /* of all the newer ones, the first to arrive */
};

struct audit {
    struct audit_terms terms;
    struct sorter *by_id;
    struct sorter *by_key;
    FILE *traces; /* in the order of by_key */
    FILE *summaries;

    bool joining;
    struct trace joined;
    struct summary summary;
};

static uint64_t hash_of(const struct readback_topic *topic, struct slice value) {
    return slice_hash(slice_hash(SLICE_HASH_START, (struct slice){topic->name, strlen(topic->name) + 1}),
                      value);
}

static int compare_ids(const void *left, const void *right) {
    const struct trace *a = left;
    const struct trace *b = right;

    if (a->id != b->id)
        return COMPARE(a->id, b->id);
    if (a->is_record != b->is_record)
        return COMPARE(a->is_record, b->is_record);
    return a->is_record ? COMPARE(a->first_offset, b->first_offset) : COMPARE(a->event.rank, b->event.rank);
}

static int compare_keys(const void *left, const void *right) {
    const struct trace *a = left;
    const struct trace *b = right;

    if (a->key != b->key)
        return COMPARE(a->key, b->key);
    if (a->event.aggregate != b->event.aggregate)
        return COMPARE(a->event.aggregate, b->event.aggregate);
    /* Events of equal rank are in no order, so any will do: the one that they arrived in. */
    return a->event.rank != b->event.rank ? COMPARE(b->event.rank, a->event.rank)
                                          : COMPARE(b->first_offset, a->first_offset);
}

struct audit *audit_new(struct audit_terms terms, struct error *error) {
    AUTO(audit_free) struct audit *audit = must_malloc(sizeof *audit);

    *audit = (struct audit){
        .terms = terms,
        .by_id = sorter_new(sizeof(struct trace), compare_ids, error),
        .by_key = sorter_new(sizeof(struct trace), compare_keys, error),
        .traces = spool_new(error),
        .summaries = spool_new(error),
    };
    return audit->by_id && audit->by_key && audit->traces && audit->summaries ? TAKE(audit) : NULL;
}

void audit_free(struct audit *audit) {
    if (!audit)
        return;
    sorter_free(audit->by_id);
    sorter_free(audit->by_key);
    spool_free(audit->traces);
    spool_free(audit->summaries);
    free(audit);
}

bool audit_expect(struct audit *audit, const struct audit_event *event, struct slice id, struct slice key,
                  struct error *error) {
    struct trace trace = {
        .id = hash_of(event->topic, id),
        .key = hash_of(event->topic, key) ^ (key.data ? 0 : (uint64_t)event->aggregate),
        .event = *event,
        .key_hash = key.data ? (int32_t)client_hash(key.data, key.size) : -1,
    };

    return sorter_add(audit->by_id, &trace, error);
}

bool audit_see(struct audit *audit, const struct audit_record *record, struct error *error) {
    struct trace trace = {
        .id = hash_of(record->topic, record->id),
        .key = hash_of(record->topic, record->key),
        .event = {.topic = record->topic,
                  .time_usec = LESSER(GREATER(record->time_ms, 0), NEVER / 1000) * 1000},
        .first_offset = record->offset,
        .last_offset = record->offset,
        .partition = record->partition,
        .is_record = true,
    };

    if (record->id.data)
        return sorter_add(audit->by_id, &trace, error);
    return !record->topic->compacts || sorter_add(audit->by_key, &trace, error);
}

static bool end_join(struct audit *audit, struct error *error) {
    return !audit->joining || sorter_add(audit->by_key, &audit->joined, error);
}

static bool join(const void *item, void *context, struct error *error) {
    const struct trace *trace = item;
    struct audit *audit = context;
    struct trace *joined = &audit->joined;

    if (!audit->joining || trace->id != joined->id) {
        if (!end_join(audit, error))
            return false;
        *joined = *trace;
        audit->joining = !trace->is_record || trace->event.topic->compacts;
    } else if (trace->is_record && !joined->is_record) {
        if (joined->copies++ == 0) {
            joined->partition = trace->partition;
            joined->first_offset = trace->first_offset;
        }
        if (trace->partition == joined->partition)
            joined->last_offset = trace->first_offset;
    }
    return true;
}

static bool is_older_than(const struct audit *audit, const struct audit_event *event, int64_t age_ms) {
    return event->time_usec < 0
               ? age_ms != NEVER
               : (audit->terms.now_usec - event->time_usec + TOLERANCE_USEC) / 1000 >= age_ms;
}

static void end_summary(struct audit *audit) {
    if (audit->summary.count > 0)
        (void)fwrite(&audit->summary, sizeof audit->summary, 1, audit->summaries);
}

static bool sum_up(const void *item, void *context, struct error *error) {
    const struct trace *trace = item;
    const struct audit_event *event = &trace->event;
    struct audit *audit = context;
    struct summary *summary = &audit->summary;

    if (summary->count == 0 || trace->key != summary->key) {
        end_summary(audit);
        *summary = (struct summary){.key = trace->key,
                                    .oldest_present = INT64_MAX,
                                    .newest_present = INT64_MIN,
                                    .newest_erased = INT64_MIN,
                                    .marked_usec = -1,
                                    .stranger_usec = -1};
    }
    if ((trace->is_record || trace->copies > 0) && trace->last_offset >= summary->end_offset) {
        summary->end_offset = trace->last_offset + 1;
        summary->end_arrival = trace->first_offset;
        summary->ends_in_repeat = trace->copies > 1;
    }
    if (trace->is_record) {
        summary->stranger_usec = GREATER(summary->stranger_usec, event->time_usec);
    } else if (trace->copies > 0) {
        summary->shared |= summary->any_present && event->aggregate != summary->aggregate;
        summary->aggregate = event->aggregate;
        summary->any_present = true;
        summary->oldest_present = LESSER(summary->oldest_present, event->rank);
        summary->newest_present = GREATER(summary->newest_present, event->rank);
        summary->last_arrival = GREATER(summary->last_arrival, trace->first_offset);
        if (audit->terms.times_are_marks)
            summary->marked_usec = GREATER(summary->marked_usec, event->time_usec);
    } else if (event->tombstone && event->topic->settings_known &&
               is_older_than(audit, event, event->topic->tombstones_kept_ms)) {
        summary->any_erased = true;
        summary->newest_erased = GREATER(summary->newest_erased, event->rank);
    }
    summary->count++;
    (void)fwrite(trace, sizeof *trace, 1, audit->traces);
    return spool_check(audit->traces, error);
}

/* Retention takes a partition's oldest records, so nothing older can be left. */
static bool has_expired(const struct audit *audit, const struct trace *trace, const struct summary *summary,
                        const struct readback_partition *partition) {
    const struct audit_event *event = &trace->event;
    bool older_is_left =
        !summary->shared && summary->aggregate == event->aggregate && summary->oldest_present < event->rank;

    return partition->trimmed && is_older_than(audit, event, event->topic->kept_ms) && !older_is_left &&
           (event->time_usec - TOLERANCE_USEC) / 1000 <= partition->first_ms;
}

/* Compaction takes a record once a later one has the same key, and a tombstone after a while. */
static bool was_compacted(const struct trace *trace, const struct summary *summary,
                          const struct readback_partition *partition) {
    const struct audit_event *event = &trace->event;
    bool superseded = (summary->any_present && summary->newest_present >= event->rank) ||
                      summary->marked_usec > event->time_usec ||
                      (summary->stranger_usec >= 0 && summary->stranger_usec >= event->time_usec);
    bool erased = summary->any_erased && summary->newest_erased >= event->rank && !summary->any_present;

    return event->topic->compacts && trace->key_hash >= 0 && partition->gaps && (superseded || erased);
}

static enum finding explain_absence(const struct audit *audit, const struct trace *trace,
                                    const struct summary *summary) {
    const struct readback_topic *topic = trace->event.topic;

    if (trace->event.before_init)
        return FINDING_BEFORE_INIT;
    for (int32_t id = 0; id < topic->partition_count; id++) {
        if (trace->key_hash >= 0 && trace->key_hash % topic->partition_count != id)
            continue;
        if (has_expired(audit, trace, summary, &topic->partitions[id]))
            return FINDING_EXPIRED;
        if (was_compacted(trace, summary, &topic->partitions[id]))
            return FINDING_COMPACTED;
    }
    return FINDING_MISSING;
}

/* The table has no order of commits. The stream, which goes by that, is at fault only if the times prove it.
 * A transaction's rows share its start, which no other has unless it was rounded. */
static bool must_precede(const struct audit *audit, const struct audit_event *lower,
                         const struct audit_event *higher) {
    bool marks = audit->terms.times_are_marks;

    if (!audit->terms.in_commit_order)
        return !marks || lower->time_usec <= higher->time_usec;
    return (lower->created_usec == higher->created_usec && lower->created_usec % 1000 > 0) ||
           (marks && lower->time_usec < higher->created_usec);
}

/* Returns FINDING_COUNT if it is in order. */
static enum finding judge_order(const struct audit *audit, const struct trace *trace,
                                const struct summary *summary, struct walk *walk) {
    const struct audit_event *event = &trace->event;
    bool first = !walk->started || walk->newer.event.aggregate != event->aggregate ||
                 walk->newer.partition != trace->partition;
    enum finding finding = FINDING_COUNT;

    if (first || trace->first_offset < walk->earliest.first_offset)
        walk->earliest = *trace;
    else if (!walk->newer_overtaken && walk->newer.last_offset > trace->first_offset)
        finding = FINDING_MENDED;
    else if (must_precede(audit, event, &walk->earliest.event) ||
             (walk->newer.first_offset < trace->first_offset &&
              must_precede(audit, event, &walk->newer.event)))
        finding = FINDING_OUT_OF_ORDER;
    else
        finding = FINDING_COMMITTED_LATE;

    if (!walk->started && event->topic->compacts && event->topic->settings_known && !summary->shared &&
        summary->ends_in_repeat && summary->end_arrival < summary->last_arrival &&
        trace->last_offset + 1 < summary->end_offset)
        finding = FINDING_NOT_LAST;
    walk->started = true;
    walk->newer = *trace;
    walk->newer_overtaken = finding == FINDING_OUT_OF_ORDER || finding == FINDING_COMMITTED_LATE;
    return finding;
}

static void judge_key(struct audit *audit, const struct summary *summary, audit_reporter *report,
                      void *context) {
    struct walk walk = {0};
    struct trace trace;

    for (int64_t i = 0; i < summary->count && fread(&trace, sizeof trace, 1, audit->traces) == 1; i++) {
        if (trace.is_record)
            continue;
        enum finding finding = trace.copies > 0 ? judge_order(audit, &trace, summary, &walk)
                                                : explain_absence(audit, &trace, summary);
        if (finding != FINDING_COUNT && !trace.event.bystander)
            report(finding, &trace.event, context);
        if (trace.copies > 1 && !trace.event.bystander)
            report(FINDING_DUPLICATED, &trace.event, context);
    }
}

bool audit_judge(struct audit *audit, audit_reporter *report, void *context, struct error *error) {
    struct summary summary;

    if (!sorter_drain(audit->by_id, join, audit, error) || !end_join(audit, error))
        return false;
    sorter_free(TAKE(audit->by_id));
    if (!sorter_drain(audit->by_key, sum_up, audit, error))
        return false;
    end_summary(audit);
    if (!spool_rewind(audit->traces, error) || !spool_rewind(audit->summaries, error))
        return false;
    while (fread(&summary, sizeof summary, 1, audit->summaries) == 1)
        judge_key(audit, &summary, report, context);
    return spool_check(audit->traces, error) && spool_check(audit->summaries, error);
}
