/* Ending has two steps. While the source has loose ends, everything goes on as before. Then nothing more is
 * sent, and what is out comes back and is settled, so that the next shift repeats nothing. */
#include "source/shift.h"

#include "base/clock.h"
#include "base/thread.h"
#include "relay/settler.h"
#include "source/probes.h"
#include "source/queue.h"

enum {
    HOLDS_AT_ONCE = 2000,
    /* Of the time to end in, what is kept for the second step. */
    SETTLING_MS = 1500,
    /* What lies in the lanes is usually confirmed well within this. */
    EMPTYING_MS = 200,
    RETRY_MS = 500,
};

struct shift {
    struct open_outbox *outbox;
    struct holds *holds;
    struct source *source;
    struct settler *settler;
    struct probes probes;
    uint64_t shards;
    bool reaches_kafka;
    int64_t retry_ms;    /* after a failure, no statement but the settler's runs before this */
    int64_t deadline_ms; /* NEVER until it ends */
    int64_t emptying_ms; /* until when the lanes may still empty themselves */
};

struct shift *shift_start(struct open_outbox *outbox, struct holds *holds, uint64_t shards,
                          struct error *error) {
    struct source *source =
        outbox->database->source == SOURCE_WAL ? wal_open(outbox, error) : poll_open(outbox, error);

    if (!source)
        return NULL;
    struct shift *shift = must_malloc(sizeof *shift);
    *shift = (struct shift){
        .outbox = outbox,
        .holds = holds,
        .source = source,
        .settler = settler_new(outbox),
        .probes = {outbox, holds, source->stores},
        .shards = shards,
        .deadline_ms = NEVER,
        .emptying_ms = NEVER,
    };
    return shift;
}

void shift_free(struct shift *shift) {
    if (!shift)
        return;
    shift->source->methods->free(shift->source);
    settler_free(shift->settler);
    flow_abandon(shift->outbox->flow);
    free(shift);
}

uint64_t shift_shards(const struct shift *shift) {
    return shift->shards;
}

void shift_add_shards(struct shift *shift, uint64_t shards) {
    shift->shards |= shards;
}

static bool is_ending(const struct shift *shift) {
    return shift->deadline_ms != NEVER;
}

static bool is_sending(const struct shift *shift) {
    return clock_ms() < shift->emptying_ms;
}

/* What a stream brings again after a crash would wait behind a hold, published or not. */
static bool settles_at_once(const struct shift *shift) {
    return is_ending(shift) || lanes_next_stuck(shift->outbox->flow->lanes, NULL);
}

static struct demand demand_of(const struct shift *shift) {
    return (struct demand){shift->shards, is_sending(shift) && flow_has_room(shift->outbox->flow),
                           is_ending(shift)};
}

static void take_confirmed(struct shift *shift) {
    struct events confirmed = {0};

    flow_collect(shift->outbox->flow, &confirmed);
    for (struct event *event = NULL; (event = events_pop(&confirmed));) {
        if (event->is_probe)
            holds_lift(shift->holds, event->hold, true);
        settler_add(shift->settler, event);
    }
}

/* The queue first: a hold says that the rest of the aggregate can be found in the database. */
static bool hold_stuck_lanes(struct shift *shift, struct error *error) {
    struct lanes *lanes = shift->outbox->flow->lanes;
    struct lane *stuck[HOLDS_AT_ONCE];
    size_t count = 0;
    size_t event_count = 0;

    for (struct lane *lane = NULL; count < HOLDS_AT_ONCE && (lane = lanes_next_stuck(lanes, lane));) {
        stuck[count++] = lane;
        event_count += lane_events(lane)->count;
    }
    if (count == 0)
        return true;
    AUTO(free) struct event **streamed = must_calloc(event_count, sizeof(struct event *));
    event_count = 0;
    for (size_t i = 0; i < count; i++)
        for (struct event *event = lane_events(stuck[i])->first; event; event = event_next(event))
            if (event->origin == ORIGIN_STREAM)
                streamed[event_count++] = event;
    return queue_add(shift->outbox, streamed, event_count, error) &&
           holds_place(shift->holds, stuck, count, error);
}

static bool is_probing(const struct shift *shift) {
    return shift->outbox->guard->has_holds && shift->reaches_kafka && !is_ending(shift) &&
           flow_has_room(shift->outbox->flow);
}

static bool hold_and_read(struct shift *shift, struct error *error) {
    struct flow *flow = shift->outbox->flow;

    /* Waiting in memory heals soonest, but must not use up what other aggregates need. */
    if (!flow_has_room(flow))
        lanes_stop_waiting(flow->lanes);
    if (!hold_stuck_lanes(shift, error) ||
        (is_probing(shift) && !probes_work(&shift->probes, shift->shards, error)) ||
        !holds_release(shift->holds, shift->shards, error))
        return false;
    struct demand demand = demand_of(shift);
    shift->source->row_missed = settler_missed_row(shift->settler);
    return shift->source->methods->work(shift->source, &demand, error);
}

static void send_waves(struct shift *shift) {
    int64_t now_ms = clock_ms();

    if (is_ending(shift) && is_sending(shift) && shift->source->methods->has_loose_ends(shift->source))
        shift->emptying_ms = LESSER(now_ms + EMPTYING_MS, shift->deadline_ms - SETTLING_MS);
    if (is_sending(shift))
        lanes_offer(shift->outbox->flow->lanes, now_ms);
}

bool shift_work(struct shift *shift, bool reaches_kafka, struct error *error) {
    shift->reaches_kafka = reaches_kafka;
    take_confirmed(shift);
    send_waves(shift);
    if (!settler_work(shift->settler, settles_at_once(shift), error))
        return false;
    if (clock_ms() < shift->retry_ms)
        return true;

    bool worked = hold_and_read(shift, error);
    send_waves(shift);
    if (worked)
        return true;
    shift->source->proven = false;
    shift->retry_ms = clock_ms() + RETRY_MS;
    if (shift->source->broken)
        shift_end(shift, clock_ms() + 2 * SETTLING_MS);
    return false;
}

static struct wake reading_wake(const struct shift *shift) {
    struct demand demand = demand_of(shift);

    if (clock_ms() < shift->retry_ms)
        return (struct wake){shift->retry_ms * 1000, {.fd = -1}};
    struct wake wake = shift->source->methods->wake(shift->source, &demand);
    if (lanes_next_stuck(shift->outbox->flow->lanes, NULL))
        wake.due_usec = 0;
    if (is_probing(shift))
        wake.due_usec = LESSER(wake.due_usec, shift->probes.due_ms * 1000);
    return wake;
}

void shift_wait(struct shift *shift, int64_t deadline_usec) {
    const struct lanes *lanes = shift->outbox->flow->lanes;
    struct wake wake = reading_wake(shift);
    struct pollfd descriptors[] = {
        {.fd = lanes_bell(lanes), .events = POLLIN}, settler_pollfd(shift->settler), wake.descriptor};
    int64_t due_ms = LESSER(settler_due_ms(shift->settler, settles_at_once(shift)), shift->deadline_ms);

    if (is_sending(shift))
        due_ms = LESSER(due_ms, LESSER(lanes_due_ms(lanes), shift->emptying_ms));
    deadline_usec = LESSER(deadline_usec, wake.due_usec);
    if (due_ms != NEVER)
        deadline_usec = LESSER(deadline_usec, due_ms * 1000);
    if (!shift_is_over(shift))
        thread_poll(descriptors, COUNT_OF(descriptors), deadline_usec);
}

void shift_end(struct shift *shift, int64_t deadline_ms) {
    if (!is_ending(shift))
        shift->emptying_ms = clock_ms() + EMPTYING_MS;
    shift->deadline_ms = LESSER(shift->deadline_ms, deadline_ms);
}

bool shift_is_over(const struct shift *shift) {
    const struct lanes *lanes = shift->outbox->flow->lanes;

    if (!is_ending(shift))
        return false;
    bool all_sent = !is_sending(shift) ||
                    (lanes_are_empty(lanes) && !shift->source->methods->has_loose_ends(shift->source));
    bool all_back = !lanes_have_waves_out(lanes) || !shift->reaches_kafka;
    return clock_ms() >= shift->deadline_ms || (all_sent && all_back && settler_is_idle(shift->settler));
}

bool shift_finish(struct shift *shift, struct error *error) {
    shift->source->row_missed = settler_missed_row(shift->settler);
    return holds_release(shift->holds, shift->shards, error) &&
           shift->source->methods->finish(shift->source, error);
}

const struct source *shift_source(const struct shift *shift) {
    return shift->source;
}
