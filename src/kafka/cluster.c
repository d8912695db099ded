/* The thread surveys the cluster every two seconds, and at once when a worker names a new topic. After a
 * failure it starts again with a new handle: that also ends a half-open connection, and reads a rotated
 * password or certificate. */
#include "kafka/cluster.h"

#include "base/clock.h"
#include "base/fault.h"
#include "base/index.h"
#include "base/text.h"
#include "base/thread.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum {
    CALM_SURVEY_MS = 2000,
    TROUBLED_SURVEY_MS = 500,
    CREATING_SURVEY_MS = 50,
    FIRST_ANSWER_MS = 4000,
    PROMPT_ANSWER_MS = 2000,
    SLOWEST_ANSWER_MS = 30 * 1000,
    SECRET_MS = 60 * 1000,
    REFUSED_SECRET_MS = 3000,
    /* Brokers call a topic unknown while they create it, and for longer while they restart. */
    NEW_TOPIC_GRACE_MS = 3000,
    KNOWN_TOPIC_GRACE_MS = 10 * 1000,
    OUTLIVED_MS = 2000,
    TOPIC_FAULT_MS = 1000,
    FORGET_MISSING_MS = 60 * 1000,
    FORGET_READY_MS = 60 * 60 * 1000,
    SPARE_BROKERS = 4,
};

struct topic {
    char *name;
    struct topic_facts facts;
    bool watched; /* by the present scout */
    int64_t asked_ms;
    int64_t doubted_ms; /* since when it has been reported missing, or 0 */
    int64_t unavailable_ms;
    struct fault *fault;
};

struct cluster {
    const struct kafka_settings *settings; /* frozen */
    struct thread *thread;
    int bell;

    /* The thread's own. */
    struct scout *scout;
    struct fault *connection_fault;
    struct fault *secret_fault;
    int64_t secret_due_ms;
    int64_t secret_fetched_ms;
    int64_t forgot_ms;
    int64_t survey_took_ms;
    unsigned failures;

    atomic_bool attempted;
    _Atomic int64_t connected_ms; /* since when, or 0 */
    _Atomic int64_t answered_ms;
    _Atomic uint64_t topics_version;
    _Atomic uint64_t access_version;

    pthread_mutex_t lock; /* for the rest */
    struct index topics;
    struct client_access access;
};

static void topic_free(void *item) {
    struct topic *topic = item;

    fault_free(topic->fault);
    free(topic->facts.leaderless);
    free(topic->name);
    free(topic);
}

static void renew_secret(struct cluster *cluster) {
    const struct kafka_settings *settings = cluster->settings;
    struct error error;

    if (!secret_is_set(&settings->password) || clock_ms() < cluster->secret_due_ms)
        return;
    AUTO(secret_forget) char *secret = secret_fetch(&settings->password, &error);
    cluster->secret_fetched_ms = clock_ms();
    if (!secret ||
        (cluster->scout && !client_set_secret(scout_client(cluster->scout), settings, secret, &error))) {
        cluster->secret_due_ms = clock_ms() + REFUSED_SECRET_MS;
        error_prefix(&error, "Kafka");
        if (!thread_stopping())
            fault_raise(cluster->secret_fault, &error, NULL);
        return;
    }
    cluster->secret_due_ms = clock_ms() + SECRET_MS;
    fault_clear(cluster->secret_fault, "Kafka's secret can be fetched again");
    pthread_mutex_lock(&cluster->lock);
    secret_forget(cluster->access.secret);
    cluster->access.secret = TAKE(secret);
    pthread_mutex_unlock(&cluster->lock);
    cluster->access_version++;
}

static bool forget_topic(void *item, void *now_ms) {
    struct topic *topic = item;
    bool unused = *(int64_t *)now_ms - topic->asked_ms >
                  (topic->facts.state == TOPIC_READY ? FORGET_READY_MS : FORGET_MISSING_MS);

    if (unused)
        topic_free(topic);
    return unused;
}

/* A handle never forgets a topic, so it goes with the topics that are forgotten. */
static void forget_unused_topics(struct cluster *cluster) {
    int64_t now_ms = clock_ms();

    if (now_ms - cluster->forgot_ms < FORGET_MISSING_MS)
        return;
    cluster->forgot_ms = now_ms;
    pthread_mutex_lock(&cluster->lock);
    size_t forgotten = index_prune(&cluster->topics, forget_topic, &now_ms);
    pthread_mutex_unlock(&cluster->lock);
    if (forgotten > 0)
        scout_free(TAKE(cluster->scout));
}

static bool ready_scout(struct cluster *cluster, struct error *error) {
    bool fresh = !cluster->scout;

    if (fresh) {
        AUTO(client_access_free) struct client_access access = {0};
        cluster_access(cluster, &access);
        cluster->scout = scout_new(cluster->settings, &access, true, error);
        if (!cluster->scout)
            return false;
    }
    pthread_mutex_lock(&cluster->lock);
    for (size_t i = 0; i < cluster->topics.count; i++) {
        struct topic *topic = cluster->topics.items[i];
        if (fresh || !topic->watched)
            scout_watch(cluster->scout, topic->name);
        topic->watched = true;
    }
    pthread_mutex_unlock(&cluster->lock);
    return true;
}

static bool learn_partitions(struct topic_facts *facts, const struct rd_kafka_metadata_topic *report) {
    size_t count = (size_t)report->partition_cnt;
    bool *leaderless = must_calloc(count, sizeof *leaderless);

    for (size_t i = 0; i < count; i++)
        if ((size_t)report->partitions[i].id < count)
            leaderless[report->partitions[i].id] = report->partitions[i].leader < 0;
    bool changed =
        facts->partition_count != report->partition_cnt || memcmp(facts->leaderless, leaderless, count) != 0;
    free(facts->leaderless);
    facts->leaderless = leaderless;
    facts->partition_count = report->partition_cnt;
    return changed;
}

/* Returns true if the facts changed. */
static bool learn_topic(struct topic *topic, const struct rd_kafka_metadata_topic *report, int64_t now_ms) {
    enum topic_state before = topic->facts.state;
    enum topic_state state = scout_topic_state(report);
    int64_t grace_ms = before == TOPIC_READY ? KNOWN_TOPIC_GRACE_MS : NEW_TOPIC_GRACE_MS;

    if (state != TOPIC_MISSING)
        topic->doubted_ms = 0;
    else if (!topic->doubted_ms)
        topic->doubted_ms = now_ms;
    if (state == TOPIC_MISSING && now_ms - topic->doubted_ms < grace_ms)
        return false;
    topic->facts.state = state;
    return (state == TOPIC_READY && learn_partitions(&topic->facts, report)) || state != before;
}

static void learn(struct cluster *cluster, const struct rd_kafka_metadata *answer) {
    struct text brokers = {0};
    int64_t now_ms = clock_ms();

    for (int i = 0; answer->broker_cnt > 1 && i < LESSER(answer->broker_cnt, SPARE_BROKERS); i++)
        text_format(&brokers, strchr(answer->brokers[i].host, ':') ? "[%s]:%d," : "%s:%d,",
                    answer->brokers[i].host, answer->brokers[i].port);
    pthread_mutex_lock(&cluster->lock);
    free(cluster->access.brokers);
    cluster->access.brokers = brokers.data;
    for (int i = 0; i < answer->topic_cnt; i++) {
        struct topic *topic = index_find(&cluster->topics, answer->topics[i].topic);
        if (topic && learn_topic(topic, &answer->topics[i], now_ms))
            cluster->topics_version++;
    }
    pthread_mutex_unlock(&cluster->lock);
}

static void note_answer(struct cluster *cluster, int64_t asked_ms) {
    cluster->failures = 0;
    cluster->survey_took_ms = clock_ms() - asked_ms;
    if (!cluster->attempted)
        log_write(LOG_INFO, NULL, "connected to Kafka at %s", cluster->settings->brokers);
    if (!cluster->connected_ms)
        cluster->connected_ms = clock_ms();
    cluster->answered_ms = asked_ms;
    fault_clear(cluster->connection_fault, "connected to Kafka again");
}

static void note_failure(struct cluster *cluster, const struct error *error) {
    scout_free(TAKE(cluster->scout));
    if (error->kind == ERROR_KAFKA_LOGIN || error->kind == ERROR_SECRET)
        cluster->secret_due_ms =
            LESSER(cluster->secret_due_ms, cluster->secret_fetched_ms + REFUSED_SECRET_MS);
    /* One silent broker is not an outage: the next handle picks another. */
    if (thread_stopping() || (++cluster->failures < 2 && cluster->connected_ms))
        return;
    cluster->connected_ms = 0;
    fault_raise(cluster->connection_fault, error, NULL);
}

/* What has twice seemed silent may only be slow. */
static int patience_ms(const struct cluster *cluster) {
    int64_t usual_ms = cluster->connected_ms ? PROMPT_ANSWER_MS : FIRST_ANSWER_MS;

    if (cluster->failures >= 2)
        return SLOWEST_ANSWER_MS;
    return (int)LESSER(usual_ms + 3 * cluster->survey_took_ms, SLOWEST_ANSWER_MS);
}

static void survey(struct cluster *cluster) {
    const struct rd_kafka_metadata *answer = NULL;
    int64_t asked_ms = clock_ms();
    struct error error;

    if (ready_scout(cluster, &error))
        answer = scout_survey(cluster->scout, patience_ms(cluster), &error);
    if (answer) {
        learn(cluster, answer);
        note_answer(cluster, asked_ms);
    } else {
        note_failure(cluster, &error);
    }
}

static int64_t topic_survey_ms(const struct topic *topic, int64_t now_ms) {
    const struct topic_facts *facts = &topic->facts;

    if (now_ms - topic->asked_ms > KNOWN_TOPIC_GRACE_MS)
        return CALM_SURVEY_MS;
    if (facts->state == TOPIC_UNKNOWN)
        return CREATING_SURVEY_MS;
    bool troubled = facts->state != TOPIC_READY || topic->unavailable_ms ||
                    memchr(facts->leaderless, true, (size_t)facts->partition_count);
    return troubled ? TROUBLED_SURVEY_MS : CALM_SURVEY_MS;
}

/* Ends the faults that no worker keeps up, and returns how long to rest. */
static int64_t review_topics(struct cluster *cluster) {
    int64_t now_ms = clock_ms();
    int64_t rest_ms = CALM_SURVEY_MS;

    pthread_mutex_lock(&cluster->lock);
    for (size_t i = 0; i < cluster->topics.count; i++) {
        struct topic *topic = cluster->topics.items[i];
        if (topic->unavailable_ms && now_ms - topic->unavailable_ms > TOPIC_FAULT_MS &&
            cluster->connected_ms) {
            AUTO(free) char *recovery = must_format("events no longer wait for topic \"%s\"", topic->name);
            fault_clear(topic->fault, recovery);
            topic->unavailable_ms = 0;
        }
        int64_t wanted_ms = topic_survey_ms(topic, now_ms);
        rest_ms = LESSER(rest_ms, wanted_ms);
    }
    pthread_mutex_unlock(&cluster->lock);
    return cluster->scout ? rest_ms : TROUBLED_SURVEY_MS;
}

static void cluster_run(void *context) {
    struct cluster *cluster = context;

    while (!thread_stopping()) {
        bell_silence(cluster->bell);
        renew_secret(cluster);
        forget_unused_topics(cluster);
        if (cluster->access_version)
            survey(cluster);
        cluster->attempted = true;

        struct pollfd bell = {.fd = cluster->bell, .events = POLLIN};
        int64_t due_usec = clock_usec() + review_topics(cluster) * 1000;
        while (!bell.revents && thread_poll(&bell, 1, due_usec))
            continue;
    }
    scout_free(TAKE(cluster->scout));
}

struct cluster *cluster_start(const struct kafka_settings *settings) {
    struct cluster *cluster = must_malloc(sizeof *cluster);

    *cluster = (struct cluster){
        .settings = settings,
        .bell = bell_new(),
        .connection_fault = fault_new(NULL),
        .secret_fault = fault_new(NULL),
        .forgot_ms = clock_ms(),
        .access_version = !secret_is_set(&settings->password),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    cluster->thread = thread_start("kafka", cluster_run, cluster);
    return cluster;
}

void cluster_free(struct cluster *cluster) {
    if (!cluster)
        return;
    thread_stop(cluster->thread, clock_ms());
    bell_ring(cluster->bell);
    thread_free(cluster->thread);
    index_free(&cluster->topics, topic_free);
    client_access_free(&cluster->access);
    fault_free(cluster->connection_fault);
    fault_free(cluster->secret_fault);
    close(cluster->bell);
    free(cluster);
}

bool cluster_attempted(struct cluster *cluster) {
    return cluster->attempted;
}

bool cluster_connected(struct cluster *cluster) {
    return cluster->connected_ms != 0;
}

bool cluster_outlived(struct cluster *cluster, int64_t trouble_ms) {
    int64_t connected_ms = cluster->connected_ms;

    return connected_ms && cluster->answered_ms - GREATER(trouble_ms, connected_ms) >= OUTLIVED_MS;
}

uint64_t cluster_topics_version(struct cluster *cluster) {
    return cluster->topics_version;
}

void cluster_topic(struct cluster *cluster, const char *name, struct topic_facts *facts) {
    pthread_mutex_lock(&cluster->lock);
    struct topic *topic = index_find(&cluster->topics, name);
    if (!topic) {
        topic = must_malloc(sizeof *topic);
        *topic = (struct topic){.name = must_strdup(name), .fault = fault_new(NULL)};
        index_add(&cluster->topics, topic);
        bell_ring(cluster->bell);
    }
    topic->asked_ms = clock_ms();

    size_t count = (size_t)topic->facts.partition_count;
    bool *leaderless = must_resize(facts->leaderless, count, sizeof *leaderless);
    if (count > 0)
        memcpy(leaderless, topic->facts.leaderless, count);
    *facts = topic->facts;
    facts->leaderless = leaderless;
    pthread_mutex_unlock(&cluster->lock);
}

void cluster_topic_unavailable(struct cluster *cluster, const char *name, const struct error *error) {
    pthread_mutex_lock(&cluster->lock);
    struct topic *topic = index_find(&cluster->topics, name);
    if (topic) {
        topic->unavailable_ms = clock_ms();
        fault_raise(topic->fault, error, ABOUT(.topic = name));
    }
    pthread_mutex_unlock(&cluster->lock);
}

uint64_t cluster_access_version(struct cluster *cluster) {
    return cluster->access_version;
}

void cluster_access(struct cluster *cluster, struct client_access *access) {
    pthread_mutex_lock(&cluster->lock);
    access->secret = cluster->access.secret ? must_strdup(cluster->access.secret) : NULL;
    access->brokers = cluster->access.brokers ? must_strdup(cluster->access.brokers) : NULL;
    pthread_mutex_unlock(&cluster->lock);
}
