/* Polling reads back to back while there is a backlog, every few milliseconds while events flow, and ever
 * less often after the last one, up to `poll_interval`. */
#include "base/clock.h"
#include "base/fault.h"
#include "source/anchor.h"
#include "source/source.h"
#include "source/sweep.h"

enum {
    SHORTEST_PAUSE_USEC = 1500,
    QUIET_USEC = 10 * 1000,
    SLOT_CHECK_MS = 5000,
};

struct poll {
    struct source source;
    struct open_outbox *outbox;
    struct scan *scan;
    struct sweep *sweep;
    int64_t due_usec;
    int64_t found_usec; /* when a read last found a row */
    struct fault *slot_fault;
    int64_t slot_due_ms;
};

/* A slot that nothing reads fills the server's disk. */
static bool check_slot(struct poll *poll, struct error *error) {
    struct open_outbox *outbox = poll->outbox;
    AUTO(slot_standing_free) struct slot_standing standing = {0};
    struct error unused;

    if (clock_ms() < poll->slot_due_ms)
        return true;
    poll->slot_due_ms = clock_ms() + SLOT_CHECK_MS;
    if (!slot_read_standing(outbox->conn, outbox->database, outbox->table, &standing, error))
        return false;
    poll->source.slot_lag_bytes =
        standing.recorded && standing.facts.state == SLOT_USABLE ? standing.facts.lag_bytes : -1;
    if (slot_check_unused(outbox->database, &standing, &unused))
        fault_clear(poll->slot_fault, "the unused slot is gone");
    else
        fault_raise(poll->slot_fault, &unused, NULL);
    return true;
}

static bool read_table(struct poll *poll, uint64_t shards, struct error *error) {
    int64_t began_usec = clock_usec();
    int rows = began_usec - poll->found_usec < QUIET_USEC ? scan_read(poll->scan, shards, error)
                                                          : scan_read_if_any(poll->scan, shards, error);
    int64_t now_usec = clock_usec();

    poll->source.proven = rows >= 0;
    if (rows != 0)
        poll->found_usec = now_usec;
    int64_t pause_usec = GREATER((now_usec - poll->found_usec) / 8, SHORTEST_PAUSE_USEC);
    poll->due_usec = began_usec + LESSER(pause_usec, poll->outbox->database->poll_interval_ms * 1000);
    /* Until a first row gives it a floor, a read may have millions of dead rows to pass. */
    if (rows == 0 && scan_floor(poll->scan) == poll->outbox->table->first_seq)
        poll->due_usec = GREATER(poll->due_usec, now_usec + 2 * (now_usec - began_usec));
    return rows >= 0;
}

static struct wake wake(const struct source *source, const struct demand *demand) {
    const struct poll *poll = (const struct poll *)source;
    int64_t due_usec = scan_is_exhausted(poll->scan) ? poll->due_usec : 0;

    return (struct wake){demand->has_room && !demand->ending ? due_usec : NEVER, {.fd = -1}};
}

static bool work(struct source *source, const struct demand *demand, struct error *error) {
    struct poll *poll = (struct poll *)source;

    if (demand->ending)
        return true;
    /* `outboxctl init` has made a slot meanwhile. */
    if (!poll->outbox->guard->polled && !anchor_leave_stream(poll->outbox, error))
        return false;
    if (clock_usec() >= wake(source, demand).due_usec)
        return read_table(poll, demand->shards, error) &&
               sweep_work(poll->sweep, poll->scan, demand->shards, error) && check_slot(poll, error);
    return true;
}

static bool has_loose_ends(const struct source *source UNUSED) {
    return false;
}

/* What is not settled is still pending. */
static bool finish(struct source *source UNUSED, struct error *error UNUSED) {
    return true;
}

static int64_t lowest_unread(const struct source *source) {
    return scan_floor(((const struct poll *)source)->scan);
}

static void poll_free(struct source *source) {
    struct poll *poll = (struct poll *)source;

    sweep_free(poll->sweep);
    scan_free(poll->scan);
    store_free(source->stores[ORIGIN_TABLE]);
    fault_free(poll->slot_fault);
    free(poll);
}

struct source *poll_open(struct open_outbox *outbox, struct error *error) {
    static const struct source_methods methods = {work,   wake,          has_loose_ends,
                                                  finish, lowest_unread, poll_free};

    if (!anchor_leave_stream(outbox, error))
        return NULL;
    struct store *store = store_new(outbox, ORIGIN_TABLE);
    struct poll *poll = must_malloc(sizeof *poll);
    *poll = (struct poll){
        .source = {&methods, .stores[ORIGIN_TABLE] = store, .slot_lag_bytes = -1},
        .outbox = outbox,
        .scan = scan_new(outbox, store, outbox->table->first_seq, INT64_MAX),
        .sweep = sweep_new(outbox, store),
        .found_usec = clock_usec(),
        .slot_fault = fault_new(outbox->database->name),
    };
    return &poll->source;
}
