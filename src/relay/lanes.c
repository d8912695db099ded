/*     READY -> OUT -> READY, or gone when all is confirmed
 *                  -> WAITING -> READY    all waiting lanes together, after a pause that grows
 *                  -> STUCK               until its owner takes it out
 *
 * A lane's wave is its link in the list of its state, except while a worker has it. */
#include "relay/lanes.h"

#include "base/clock.h"
#include "base/thread.h"
#include "kafka/client.h"

enum {
    BUCKETS = 8192,
    SHORTEST_PAUSE_MS = 2,
    LONGEST_PAUSE_MS = 200,
};

enum lane_state {
    LANE_READY,
    LANE_WAITING,
    LANE_STUCK,
    LANE_OUT,
    LANE_ABANDONED,
};

struct lane {
    struct wave wave;
    LIST_ENTRY(lane) link;
    struct events events; /* never empty */
    enum lane_state state;
};

struct lanes {
    struct mailbox *const *workers;
    size_t worker_count;
    struct mailbox *mailbox;
    struct waves lists[LANE_OUT];
    struct waves *posts; /* for each worker */
    size_t count;        /* but for the abandoned */
    size_t waves_out;
    size_t abandoned_weight;
    int64_t pause_ms;
    int64_t retry_ms; /* when the waiting lanes go again, or last went */
    LIST_HEAD(, lane) buckets[BUCKETS];
};

struct lanes *lanes_new(struct mailbox *const *workers, size_t worker_count) {
    struct lanes *lanes = must_calloc(1, sizeof *lanes);

    lanes->workers = workers;
    lanes->worker_count = worker_count;
    lanes->mailbox = mailbox_new();
    lanes->posts = must_calloc(worker_count, sizeof *lanes->posts);
    for (size_t i = 0; i < worker_count; i++)
        TAILQ_INIT(&lanes->posts[i]);
    for (size_t i = 0; i < COUNT_OF(lanes->lists); i++)
        TAILQ_INIT(&lanes->lists[i]);
    return lanes;
}

void lanes_free(struct lanes *lanes) {
    if (!lanes)
        return;
    lanes_abandon(lanes);
    lanes_collect(lanes, 0, &(struct events){0});
    mailbox_free(lanes->mailbox);
    free(lanes->posts);
    free(lanes);
}

static void move(struct lanes *lanes, struct lane *lane, enum lane_state state) {
    if (lane->state < LANE_OUT)
        TAILQ_REMOVE(&lanes->lists[lane->state], &lane->wave, link);
    if (state == LANE_READY && lane->events.first->flaw)
        state = LANE_STUCK;
    lane->state = state;
    if (state < LANE_OUT)
        TAILQ_INSERT_TAIL(&lanes->lists[state], &lane->wave, link);
}

static struct lane *first_of(const struct lanes *lanes, enum lane_state state) {
    return (struct lane *)TAILQ_FIRST(&lanes->lists[state]);
}

static uint32_t hash_of(const struct event *event) {
    struct slice name = event->aggregate_id.data ? event->aggregate_id : event->id;

    return client_hash(name.data ? name.data : "", name.size);
}

/* An event with no aggregate id is an aggregate of its own. */
static struct lane *find(const struct lanes *lanes, const struct event *event, uint32_t hash) {
    struct lane *lane = NULL;

    LIST_FOREACH (lane, &lanes->buckets[hash % BUCKETS], link) {
        const struct event *other = lane->events.last;
        if (lane->wave.hash == hash && slice_equal(other->aggregate_id, event->aggregate_id) &&
            slice_equal(other->aggregate_type, event->aggregate_type) &&
            (event->aggregate_id.data || slice_equal(other->id, event->id)))
            break;
    }
    return lane;
}

void lanes_add(struct lanes *lanes, struct event *event) {
    uint32_t hash = hash_of(event);
    struct lane *lane = find(lanes, event, hash);

    if (lane) {
        events_push(&lane->events, event);
        return;
    }
    lane = must_malloc(sizeof *lane);
    *lane = (struct lane){.wave.hash = hash, .state = LANE_OUT};
    events_push(&lane->events, event);
    LIST_INSERT_HEAD(&lanes->buckets[hash % BUCKETS], lane, link);
    lanes->count++;
    move(lanes, lane, LANE_READY);
}

const struct event *lanes_newest(const struct lanes *lanes, const struct event *event) {
    const struct lane *lane = find(lanes, event, hash_of(event));

    return lane ? lane->events.last : NULL;
}

static void unlink_lane(struct lanes *lanes, struct lane *lane) {
    move(lanes, lane, LANE_ABANDONED);
    LIST_REMOVE(lane, link);
    lanes->count--;
}

struct events lanes_take_out(struct lanes *lanes, struct lane *lane) {
    struct events events = lane->events;

    unlink_lane(lanes, lane);
    free(lane);
    return events;
}

static void offer(struct lanes *lanes, struct lane *lane) {
    struct event *oldest = lane->events.first;
    bool waited = lane->wave.verdict != VERDICT_GO_ON;
    uint32_t hash = lane->wave.hash;

    move(lanes, lane, LANE_OUT);
    lane->wave = (struct wave){
        .sender = lanes->mailbox,
        .first = &oldest->parcel,
        /* Whatever is sent in vain may be a duplicate later. */
        .offered = waited ? 1 : lane->events.count,
        .hash = hash,
        .suspect = oldest->is_probe,
        .waited = waited,
    };
    TAILQ_INSERT_TAIL(&lanes->posts[hash % lanes->worker_count], &lane->wave, link);
    lanes->waves_out++;
}

void lanes_offer(struct lanes *lanes, int64_t now_ms) {
    struct lane *lane = NULL;

    while (now_ms >= lanes->retry_ms && (lane = first_of(lanes, LANE_WAITING)))
        offer(lanes, lane);
    while ((lane = first_of(lanes, LANE_READY)))
        offer(lanes, lane);
    for (size_t i = 0; i < lanes->worker_count; i++)
        mailbox_post(lanes->workers[i], &lanes->posts[i]);
}

int64_t lanes_due_ms(const struct lanes *lanes) {
    if (first_of(lanes, LANE_READY))
        return 0;
    return first_of(lanes, LANE_WAITING) ? lanes->retry_ms : NEVER;
}

static void make_wait(struct lanes *lanes, struct lane *lane, int64_t now_ms) {
    if (!first_of(lanes, LANE_WAITING)) {
        bool again = now_ms - lanes->retry_ms < LONGEST_PAUSE_MS;
        lanes->pause_ms = again ? LESSER(2 * lanes->pause_ms, LONGEST_PAUSE_MS) : SHORTEST_PAUSE_MS;
        lanes->retry_ms = now_ms + lanes->pause_ms;
    }
    move(lanes, lane, LANE_WAITING);
}

static void take_back(struct lanes *lanes, struct lane *lane, int64_t now_ms, struct events *confirmed) {
    const struct wave *wave = &lane->wave;

    for (size_t i = 0; i < wave->confirmed; i++)
        events_push(confirmed, events_pop(&lane->events));
    if (lane->events.count == 0)
        lanes_take_out(lanes, lane);
    else if (wave->verdict == VERDICT_GO_ON)
        move(lanes, lane, LANE_READY);
    else if (wave->verdict == VERDICT_REFUSED ||
             (wave->verdict == VERDICT_UNAVAILABLE && lane->events.first->is_probe))
        move(lanes, lane, LANE_STUCK);
    else
        make_wait(lanes, lane, now_ms);
}

size_t lanes_collect(struct lanes *lanes, int64_t now_ms, struct events *confirmed) {
    struct waves back = TAILQ_HEAD_INITIALIZER(back);
    size_t unconfirmed = 0;

    mailbox_take(lanes->mailbox, &back);
    for (struct wave *wave = TAILQ_FIRST(&back), *next = NULL; wave; wave = next) {
        struct lane *lane = (struct lane *)wave;
        next = TAILQ_NEXT(wave, link);
        lanes->waves_out--;
        if (lane->state == LANE_ABANDONED) {
            lanes->abandoned_weight -= lane->events.weight;
            events_free(&lane->events);
            free(lane);
        } else {
            unconfirmed += wave->sent - wave->confirmed;
            take_back(lanes, lane, now_ms, confirmed);
        }
    }
    return unconfirmed;
}

int lanes_bell(const struct lanes *lanes) {
    return mailbox_bell(lanes->mailbox);
}

bool lanes_are_empty(const struct lanes *lanes) {
    return lanes->count == 0;
}

bool lanes_have_waves_out(const struct lanes *lanes) {
    return lanes->waves_out > 0;
}

struct lane *lanes_next_stuck(const struct lanes *lanes, const struct lane *lane) {
    return lane ? (struct lane *)TAILQ_NEXT(&lane->wave, link) : first_of(lanes, LANE_STUCK);
}

void lanes_stop_waiting(struct lanes *lanes) {
    for (struct lane *lane = first_of(lanes, LANE_WAITING), *next = NULL; lane; lane = next) {
        next = (struct lane *)TAILQ_NEXT(&lane->wave, link);
        if (lane->wave.verdict == VERDICT_UNAVAILABLE)
            move(lanes, lane, LANE_STUCK);
    }
}

const struct events *lane_events(const struct lane *lane) {
    return &lane->events;
}

enum cause lane_explain(const struct lane *lane, const char **topic, int32_t *partition,
                        struct error *error) {
    const struct event *event = lane->events.first;
    struct refusal refusal = wave_refusal(&lane->wave);

    *partition = !event->flaw && refusal.cause == CAUSE_UNAVAILABLE ? refusal.partition_id : -1;
    *topic = event->flaw ? event->flaw->topic : event->parcel.record.topic;
    if (!event->flaw) {
        refusal_explain(&refusal, &event->parcel, error);
        return refusal.cause;
    }
    error_set(error, ERROR_EVENT_HELD, "%s", event->flaw->message);
    error_hint(error, "%s", event->flaw->hint);
    return event->flaw->cause;
}

void lanes_abandon(struct lanes *lanes) {
    for (size_t i = 0; lanes->count > 0; i++)
        for (struct lane *lane = LIST_FIRST(&lanes->buckets[i]), *next = NULL; lane; lane = next) {
            next = LIST_NEXT(lane, link);
            if (lane->state == LANE_OUT) {
                unlink_lane(lanes, lane);
                lanes->abandoned_weight += lane->events.weight;
            } else {
                struct events events = lanes_take_out(lanes, lane);
                events_free(&events);
            }
        }
}

size_t lanes_abandoned_weight(const struct lanes *lanes) {
    return lanes->abandoned_weight;
}
