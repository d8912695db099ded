#include "ctl/sender.h"

#include "base/clock.h"
#include "base/fault.h"
#include "base/thread.h"
#include "kafka/crew.h"
#include "relay/lanes.h"

enum {
    BUDGET_BYTES = 8 * 1024 * 1024,
    CHUNK_BYTES = BUDGET_BYTES / 8,
    PATIENCE_MS = 30 * 1000,
    LOOK_AGAIN_MS = 5,
};

struct sender {
    struct sender_listener listener;
    struct crew crew;
    struct lanes *lanes;
    size_t weight; /* of the events in the lanes */
    size_t unoffered_weight;
};

static void copy_fault(const struct fault_report *report, void *error) {
    *(struct error *)error = *report->error;
}

/* The workers and the cluster's thread know the cause, if anybody does. */
static bool fail(const char *what, struct error *error) {
    error_set(error, ERROR_KAFKA_CONNECTION, "no answer");
    error_hint(error, "Run: outboxctl check");
    faults_visit(copy_fault, error);
    return error_prefix(error, "%s", what);
}

struct sender *sender_start(const struct settings *settings, struct sender_listener listener,
                            struct error *error) {
    AUTO(sender_free) struct sender *sender = must_malloc(sizeof *sender);

    *sender = (struct sender){.listener = listener, .crew = crew_start(settings)};
    sender->lanes = lanes_new(sender->crew.mailboxes, sender->crew.worker_count);
    for (int64_t deadline_ms = clock_ms() + PATIENCE_MS; !cluster_connected(sender->crew.cluster);) {
        struct error trouble = {0};
        faults_visit(copy_fault, &trouble);
        if (trouble.kind != ERROR_NONE || clock_ms() > deadline_ms) {
            fail("nothing was published", error);
            return NULL;
        }
        poll(NULL, 0, LOOK_AGAIN_MS);
    }
    return TAKE(sender);
}

void sender_free(struct sender *sender) {
    if (!sender)
        return;
    crew_free(&sender->crew);
    lanes_free(sender->lanes);
    free(sender);
}

static void take_answers(struct sender *sender) {
    struct events confirmed = {0};

    lanes_collect(sender->lanes, clock_ms(), &confirmed);
    sender->weight -= confirmed.weight;
    for (const struct event *event = confirmed.first; event; event = event_next(event))
        sender->listener.confirmed(event, sender->listener.context);
    events_free(&confirmed);

    for (struct lane *lane = NULL; (lane = lanes_next_stuck(sender->lanes, NULL));) {
        const char *topic = NULL;
        int32_t partition = 0;
        struct error cause;
        lane_explain(lane, &topic, &partition, &cause);
        struct events refused = lanes_take_out(sender->lanes, lane);
        sender->weight -= refused.weight;
        sender->listener.refused(refused.first, &cause, sender->listener.context);
        events_free(&refused);
    }
}

static bool drain_to(struct sender *sender, size_t weight, struct error *error) {
    struct pollfd bell = {.fd = lanes_bell(sender->lanes), .events = POLLIN};
    int64_t deadline_ms = clock_ms() + PATIENCE_MS;

    sender->unoffered_weight = 0;
    for (;;) {
        size_t before = sender->weight;
        take_answers(sender);
        lanes_offer(sender->lanes, clock_ms());
        if (sender->weight <= weight)
            return true;
        if (sender->weight < before)
            deadline_ms = clock_ms() + PATIENCE_MS;
        if (clock_ms() >= deadline_ms)
            return fail("Kafka has stopped confirming events", error);
        thread_poll(&bell, 1, LESSER(lanes_due_ms(sender->lanes), deadline_ms) * 1000);
    }
}

bool sender_add(struct sender *sender, struct event *event, struct error *error) {
    sender->weight += event->weight;
    sender->unoffered_weight += event->weight;
    lanes_add(sender->lanes, event);
    return sender->unoffered_weight < CHUNK_BYTES || drain_to(sender, BUDGET_BYTES, error);
}

bool sender_flush(struct sender *sender, struct error *error) {
    return drain_to(sender, 0, error);
}
