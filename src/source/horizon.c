/* A look notes the highest number seen so far, and who holds the sequence's lock. Once all of those writers
 * have ended, every number up to that one is decided.
 *
 * A writer may stay open for hours, and every rollback meanwhile leaves a gap that each read must probe. So a
 * slow writer is passed instead: nothing of it can be visible while it runs, which each read checks, and when
 * it ends the scan goes back to where it stood. */
#include "source/horizon.h"

#include <inttypes.h>

enum {
    LOOK_MS = 100,
    MANY_GAPS = 64,
    SLOW_WRITER_MS = 1000,
};

enum field {
    NAME,
    PREPARED,
    XID,
};

struct writer {
    char name[24]; /* its virtual transaction id */
    uint32_t xid;  /* 0 until it writes */
    bool prepared;
    bool passed;
    bool vanished;
    int64_t from; /* if passed: its rows are no lower */
};

struct horizon {
    char *sql;
    int64_t decided;
    int64_t awaited; /* decided once the writers that are not passed have ended */
    int64_t awaited_ms;
    int64_t looked_ms;
    struct writer *writers;
    size_t writer_count;
};

struct horizon *horizon_new(uint32_t sequence_oid) {
    struct horizon *horizon = must_calloc(1, sizeof *horizon);

    horizon->sql = must_format(
        "WITH locks AS MATERIALIZED (SELECT virtualtransaction, pid, transactionid FROM pg_locks"
        "  WHERE (locktype = 'transactionid' AND mode = 'ExclusiveLock') OR (relation = %" PRIu32 "::oid"
        "   AND mode = 'RowExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())))"
        " SELECT virtualtransaction, bool_or(pid IS NULL), (array_agg(transactionid ORDER BY age(transactionid) DESC NULLS LAST))[1]"
        " FROM locks GROUP BY 1 HAVING bool_or(transactionid IS NULL)",
        sequence_oid);
    horizon_forget(horizon);
    return horizon;
}

void horizon_free(struct horizon *horizon) {
    if (!horizon)
        return;
    free(horizon->sql);
    free(horizon->writers);
    free(horizon);
}

void horizon_forget(struct horizon *horizon) {
    horizon->decided = horizon->awaited = INT64_MIN;
    horizon->looked_ms = 0;
    horizon->writer_count = 0;
}

int64_t horizon_decided(const struct horizon *horizon) {
    return horizon->decided;
}

bool horizon_wants_look(const struct horizon *horizon, size_t gaps, int64_t now_ms) {
    for (size_t i = 0; i < horizon->writer_count; i++)
        if (horizon->writers[i].passed && horizon->writers[i].xid == 0)
            return true; /* no snapshot would show its end */
    return gaps >= MANY_GAPS || (gaps > 0 && now_ms - horizon->looked_ms >= LOOK_MS);
}

struct pg_statement horizon_statement(const struct horizon *horizon) {
    return (struct pg_statement){horizon->sql, .often = true};
}

static struct writer *find_writer(const struct horizon *horizon, const char *name) {
    for (size_t i = 0; i < horizon->writer_count; i++)
        if (strcmp(horizon->writers[i].name, name) == 0)
            return &horizon->writers[i];
    return NULL;
}

static void add_writers(struct horizon *horizon, const PGresult *look, bool only_prepared) {
    for (int row = 0; row < PQntuples(look); row++) {
        struct writer writer = {.xid = (uint32_t)pg_integer(look, row, XID),
                                .prepared = pg_boolean(look, row, PREPARED)};
        (void)snprintf(writer.name, sizeof writer.name, "%s", pg_text(look, row, NAME));
        if ((only_prepared && !writer.prepared) || find_writer(horizon, writer.name))
            continue;
        horizon->writers = must_resize(horizon->writers, horizon->writer_count + 1, sizeof writer);
        horizon->writers[horizon->writer_count++] = writer;
    }
}

/* PREPARE TRANSACTION may hand the lock on under another name. */
static void follow_writers(struct horizon *horizon, const PGresult *look) {
    bool may_be_prepared = false;
    size_t kept = 0;

    for (size_t i = 0; i < horizon->writer_count; i++)
        horizon->writers[i].vanished = true;
    for (int row = 0; row < PQntuples(look); row++) {
        struct writer *writer = find_writer(horizon, pg_text(look, row, NAME));
        if (writer)
            writer->vanished = false;
        if (writer && writer->xid == 0)
            writer->xid = (uint32_t)pg_integer(look, row, XID);
    }
    for (size_t i = 0; i < horizon->writer_count; i++) {
        struct writer writer = horizon->writers[i];
        if (!writer.vanished || writer.passed)
            horizon->writers[kept++] = writer;
        else
            may_be_prepared |= !writer.prepared;
    }
    horizon->writer_count = kept;
    if (may_be_prepared)
        add_writers(horizon, look, true);
}

static bool is_waiting(const struct horizon *horizon) {
    for (size_t i = 0; i < horizon->writer_count; i++)
        if (!horizon->writers[i].passed)
            return true;
    return false;
}

bool horizon_has_passed_writer(const struct horizon *horizon) {
    for (size_t i = 0; i < horizon->writer_count; i++)
        if (horizon->writers[i].passed)
            return true;
    return false;
}

static void pass_writers(struct horizon *horizon, int64_t lowest_unseen) {
    for (size_t i = 0; i < horizon->writer_count; i++)
        if (!horizon->writers[i].passed) {
            horizon->writers[i].passed = true;
            horizon->writers[i].from = lowest_unseen;
        }
}

void horizon_take_look(struct horizon *horizon, const PGresult *look, const struct progress *progress,
                       int64_t now_ms) {
    horizon->looked_ms = now_ms;
    follow_writers(horizon, look);
    if (progress->gaps >= MANY_GAPS && now_ms - horizon->awaited_ms >= SLOW_WRITER_MS)
        pass_writers(horizon, progress->lowest_unseen);
    if (is_waiting(horizon))
        return;
    horizon->decided = horizon->awaited;
    horizon->awaited = GREATER(horizon->awaited, progress->highest_seen);
    horizon->awaited_ms = now_ms;
    add_writers(horizon, look, false);
    if (!is_waiting(horizon))
        horizon->decided = horizon->awaited;
}

bool horizon_writer_ended(struct horizon *horizon, const struct snapshot *snapshot, int64_t *from) {
    bool ended = false;
    size_t kept = 0;

    *from = INT64_MAX;
    for (size_t i = 0; i < horizon->writer_count; i++) {
        struct writer *writer = &horizon->writers[i];
        writer->vanished |= writer->passed && writer->xid && snapshot_sees_end(snapshot, writer->xid);
        if (writer->vanished)
            *from = LESSER(*from, writer->from);
        ended |= writer->vanished;
    }
    if (!ended)
        return false;

    /* It may only have been prepared: the next look starts afresh, and finds it under its new name. */
    for (size_t i = 0; i < horizon->writer_count; i++)
        if (horizon->writers[i].passed && !horizon->writers[i].vanished)
            horizon->writers[kept++] = horizon->writers[i];
    horizon->writer_count = kept;
    horizon->decided = horizon->awaited = INT64_MIN;
    return true;
}
