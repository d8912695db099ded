/* The worker sends what its mailbox brings, collects the producers' reports, and hands the waves back.
 *
 * It never repairs a producer. One that fails, or that waits too long for a partition, is retired; the
 * readers offer the unconfirmed events again, and a new producer starts from those.
 *
 * A broker that is only slow would be given up for ever. So one retired producer, whose events went alone, is
 * left to go on: if they are confirmed after all, their partitions get more time. */
#include "kafka/worker.h"

#include "base/clock.h"
#include "base/fault.h"
#include "base/index.h"
#include "base/thread.h"
#include "kafka/destination.h"
#include "kafka/producer.h"

enum {
    REVIEW_MS = 100,
    IDLE_REVIEW_MS = 1000,
    FACTS_MS = 1000,
    UNUSED_MS = 5 * 60 * 1000,
    RETRY_SET_UP_MS = 1000,
    LINGER_MS = 40 * 1000,
};

/* A producer in its gear. */
struct engine {
    LIST_ENTRY(engine) link;
    struct producer *producer;
    int gear;
    uint64_t number;
    int64_t used_ms;
};

struct worker {
    const struct kafka_settings *settings; /* frozen */
    struct cluster *cluster;               /* shared; locks itself */
    struct mailbox *mailbox;               /* likewise */
    struct thread *thread;

    /* This thread only. */
    LIST_HEAD(, engine) engines;
    uint64_t engines_made;
    struct producer *lingerer; /* or NULL */
    int64_t linger_until_ms;
    int64_t set_up_due_ms;
    uint64_t access_version;
    struct index destinations;
    struct waves answered;
    char complaint[256]; /* of the latest producer to be retired */
    struct fault *fault;
    int64_t now_ms;
};

static struct engine *engine_new(struct worker *worker, int gear) {
    AUTO(client_access_free) struct client_access access = {0};
    size_t batch_bytes = gear_batch_bytes(client_most_batch_bytes(worker->settings), gear);
    struct error error;

    if (worker->now_ms < worker->set_up_due_ms)
        return NULL;
    cluster_access(worker->cluster, &access);
    struct producer *producer =
        producer_new(worker->settings, &access, batch_bytes, mailbox_bell(worker->mailbox), &error);
    if (!producer) {
        worker->set_up_due_ms = worker->now_ms + RETRY_SET_UP_MS;
        fault_raise(worker->fault, &error, NULL);
        return NULL;
    }
    fault_clear(worker->fault, "a Kafka client can be set up again");

    struct engine *engine = must_malloc(sizeof *engine);
    *engine = (struct engine){.producer = producer, .gear = gear, .number = ++worker->engines_made};
    LIST_INSERT_HEAD(&worker->engines, engine, link);
    return engine;
}

static struct engine *find_engine(struct worker *worker, int gear) {
    struct engine *engine = NULL;

    LIST_FOREACH (engine, &worker->engines, link)
        if (engine->gear == gear && !producer_is_spent(engine->producer))
            break;
    if (!engine)
        engine = engine_new(worker, gear);
    if (engine)
        engine->used_ms = worker->now_ms;
    return engine;
}

static struct destination *find_destination(struct worker *worker, const char *name) {
    struct destination *destination = index_find(&worker->destinations, name);
    uint64_t version = cluster_topics_version(worker->cluster);

    if (!destination) {
        destination = destination_new(name, client_most_batch_bytes(worker->settings));
        index_add(&worker->destinations, destination);
    }
    if (destination->facts_version != version || worker->now_ms - destination->facts_ms >= FACTS_MS) {
        cluster_topic(worker->cluster, name, &destination->facts);
        destination->facts_version = version;
        destination->facts_ms = worker->now_ms;
    }
    return destination;
}

static void answer(struct worker *worker, struct wave *wave) {
    if (wave->cause == CAUSE_UNAVAILABLE && wave->partition->waiting_ms &&
        cluster_outlived(worker->cluster, wave->partition->waiting_ms))
        wave->verdict = VERDICT_UNAVAILABLE;
    TAILQ_INSERT_TAIL(&worker->answered, wave, link);
}

static void judge(struct worker *worker, struct engine *engine, struct wave *wave) {
    if (!destination_judge(wave, engine->gear, engine->number, worker->now_ms) &&
        !producer_is_spent(engine->producer)) {
        log_write(LOG_DEBUG, ABOUT(.topic = wave->first->record.topic), "retiring a producer after: %s",
                  wave->code ? rd_kafka_err2str(wave->code) : "a delivery with no offset");
        producer_retire(engine->producer, worker->now_ms);
    }
    answer(worker, wave);
}

static void judge_all(struct worker *worker, struct engine *engine, struct waves *ended) {
    for (struct wave *wave = NULL; (wave = TAILQ_FIRST(ended));) {
        TAILQ_REMOVE(ended, wave, link);
        judge(worker, engine, wave);
    }
}

static void admit(struct worker *worker, struct wave *wave) {
    int gear = destination_admit(find_destination(worker, wave->first->record.topic), wave, worker->now_ms);
    struct engine *engine = gear < 0 ? NULL : find_engine(worker, gear);

    if (engine) {
        producer_take(engine->producer, wave, destination_run(wave, gear, engine->number, worker->now_ms));
        return;
    }
    if (gear >= 0)
        destination_judge(wave, gear, 0, worker->now_ms);
    answer(worker, wave);
}

static void send_waves(struct worker *worker, struct waves *waves) {
    struct engine *engine = NULL;

    for (struct wave *wave = NULL; (wave = TAILQ_FIRST(waves));) {
        TAILQ_REMOVE(waves, wave, link);
        admit(worker, wave);
    }
    LIST_FOREACH (engine, &worker->engines, link) {
        struct waves ended = TAILQ_HEAD_INITIALIZER(ended);
        producer_send(engine->producer, &ended);
        judge_all(worker, engine, &ended);
    }
}

static void dismiss(struct worker *worker, struct engine *engine) {
    LIST_REMOVE(engine, link);
    if (engine->gear == GEAR_ALONE && !worker->lingerer && cluster_connected(worker->cluster)) {
        worker->lingerer = TAKE(engine->producer);
        worker->linger_until_ms = worker->now_ms + LINGER_MS;
    }
    producer_free(engine->producer);
    free(engine);
}

static void collect(struct worker *worker, struct engine *engine, bool closing) {
    struct waves ended = TAILQ_HEAD_INITIALIZER(ended);

    producer_collect(engine->producer, worker->now_ms, &ended);
    bool done = closing || producer_is_done(engine->producer, worker->now_ms);
    if (done) {
        (void)snprintf(worker->complaint, sizeof worker->complaint, "%s",
                       producer_complaint(engine->producer));
        producer_retire(engine->producer, worker->now_ms);
        producer_end_waves(engine->producer, &ended);
    }
    judge_all(worker, engine, &ended);
    if (done)
        dismiss(worker, engine);
}

static void collect_all(struct worker *worker, bool closing) {
    for (struct engine *engine = LIST_FIRST(&worker->engines), *next = NULL; engine; engine = next) {
        next = LIST_NEXT(engine, link);
        collect(worker, engine, closing);
    }
}

static void hand_back(struct worker *worker) {
    while (!TAILQ_EMPTY(&worker->answered)) {
        struct waves same = TAILQ_HEAD_INITIALIZER(same);
        struct mailbox *sender = TAILQ_FIRST(&worker->answered)->sender;
        for (struct wave *wave = NULL; (wave = TAILQ_FIRST(&worker->answered)) && wave->sender == sender;) {
            TAILQ_REMOVE(&worker->answered, wave, link);
            TAILQ_INSERT_TAIL(&same, wave, link);
        }
        mailbox_post(sender, &same);
    }
}

/* The library waits for ever on a half-open connection, and on a partition that takes nothing. Returns
 * true while some producer is busy. */
static bool review_engines(struct worker *worker) {
    const struct wave *wave = NULL;
    struct engine *engine = NULL;
    bool busy = false;

    LIST_FOREACH (engine, &worker->engines, link) {
        const struct waves *waves = producer_waves(engine->producer);
        TAILQ_FOREACH (wave, waves, link)
            destination_note_progress(wave);
        TAILQ_FOREACH (wave, waves, link)
            if (destination_gave_up(wave, worker->now_ms))
                break;
        if (wave || (engine->gear > 0 && TAILQ_EMPTY(waves) && worker->now_ms - engine->used_ms > UNUSED_MS))
            producer_retire(engine->producer, worker->now_ms);
        busy |= !TAILQ_EMPTY(waves);
    }
    return busy;
}

static void note_slowness(void *context, const char *topic, int32_t partition_id, int64_t took_ms) {
    destination_note_slowness(find_destination(context, topic), partition_id, took_ms);
}

static void review_lingerer(struct worker *worker) {
    if (worker->lingerer && (!producer_overhear(worker->lingerer, note_slowness, worker) ||
                             worker->now_ms >= worker->linger_until_ms))
        producer_free(TAKE(worker->lingerer));
}

static void report_stall(struct worker *worker, const struct partition *partition) {
    const struct destination *destination = partition->destination;
    bool leaderless =
        partition->id < destination->facts.partition_count && destination->facts.leaderless[partition->id];
    struct error error;

    error_set(&error, ERROR_TOPIC_UNAVAILABLE, "partition %d of topic \"%s\" %s%s%s", partition->id,
              destination->name, leaderless ? "has no leader" : "confirms no events",
              worker->complaint[0] ? ": " : "", worker->complaint);
    error_hint(&error,
               "Check that it has a leader and min.insync.replicas in sync, and that this host can reach "
               "the leader's advertised address. Its events wait, in order; others flow.");
    cluster_topic_unavailable(worker->cluster, destination->name, &error);
}

/* Returns true if the destination has gone. */
static bool review_destination(void *item, void *context) {
    struct destination *destination = item;
    struct worker *worker = context;
    const struct partition *stalled = destination_find_stalled(destination, worker->now_ms);

    if (stalled && cluster_outlived(worker->cluster, stalled->waiting_ms))
        report_stall(worker, stalled);
    if (!destination_is_unused(destination, worker->now_ms))
        return false;
    destination_free(destination);
    return true;
}

static void renew_secret(struct worker *worker) {
    AUTO(client_access_free) struct client_access access = {0};
    uint64_t version = cluster_access_version(worker->cluster);
    struct engine *engine = NULL;
    struct error ignored; /* the cluster's own handle has had the same secret */

    if (version == worker->access_version)
        return;
    worker->access_version = version;
    cluster_access(worker->cluster, &access);
    LIST_FOREACH (engine, &worker->engines, link)
        client_set_secret(producer_client(engine->producer), worker->settings, access.secret, &ignored);
}

/* Returns true while some producer is busy. */
static bool review(struct worker *worker) {
    review_lingerer(worker);
    bool busy = review_engines(worker);

    index_prune(&worker->destinations, review_destination, worker);
    renew_secret(worker);
    /* Ahead of the first event: a new producer may need half a second to get its id. */
    if (cluster_connected(worker->cluster))
        find_engine(worker, 0);
    return busy;
}

static void worker_run(void *context) {
    struct worker *worker = context;
    struct pollfd bell = {.fd = mailbox_bell(worker->mailbox), .events = POLLIN};
    int64_t reviewed_ms = 0;
    bool busy = false;

    do {
        struct waves offered = TAILQ_HEAD_INITIALIZER(offered);

        mailbox_take(worker->mailbox, &offered);
        busy |= !TAILQ_EMPTY(&offered) || LIST_EMPTY(&worker->engines);
        worker->now_ms = clock_ms();
        /* Reports first: they may tell of a failure that the new waves must not follow. */
        collect_all(worker, false);
        hand_back(worker);
        send_waves(worker, &offered);
        hand_back(worker);
        if (worker->now_ms - reviewed_ms >= REVIEW_MS) {
            busy = review(worker);
            reviewed_ms = worker->now_ms;
        }
        thread_poll(&bell, 1, (worker->now_ms + (busy ? REVIEW_MS : IDLE_REVIEW_MS)) * 1000);
    } while (!thread_stopping());

    collect_all(worker, true);
    producer_free(TAKE(worker->lingerer));
    mailbox_take(worker->mailbox, &worker->answered);
    hand_back(worker);
}

struct worker *worker_start(const struct kafka_settings *settings, struct cluster *cluster, size_t number) {
    struct worker *worker = must_malloc(sizeof *worker);
    AUTO(free) char *name = must_format("worker %zu", number);

    *worker = (struct worker){
        .settings = settings, .cluster = cluster, .mailbox = mailbox_new(), .fault = fault_new(NULL)};
    TAILQ_INIT(&worker->answered);
    worker->thread = thread_start(name, worker_run, worker);
    return worker;
}

void worker_free(struct worker *worker) {
    if (!worker)
        return;
    thread_stop(worker->thread, clock_ms());
    bell_ring(mailbox_bell(worker->mailbox));
    thread_free(worker->thread);
    index_free(&worker->destinations, destination_free);
    fault_free(worker->fault);
    mailbox_free(worker->mailbox);
    free(worker);
}

struct mailbox *worker_mailbox(struct worker *worker) {
    return worker->mailbox;
}
