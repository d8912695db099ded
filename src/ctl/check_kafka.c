/* Asks for metadata only: no topic is created, and no record is written. */
#include "base/clock.h"
#include "ctl/check.h"
#include "kafka/scout.h"

enum {
    SURVEY_MS = 5000,
    ASK_MS = 3000,
    LEAVE_MS = 500,
};

#define AUTO_CREATE "auto.create.topics.enable"

struct kafka_checker {
    const struct kafka_settings *settings;
    struct scout *scout; /* NULL once it has failed */
    struct error error;
};

struct kafka_checker *kafka_checker_new(const struct kafka_settings *settings) {
    struct kafka_checker *checker = must_calloc(1, sizeof *checker);
    AUTO(client_access_free) struct client_access access = {0};
    bool has_secret = secret_is_set(&settings->password);

    checker->settings = settings;
    access.secret = has_secret ? secret_fetch(&settings->password, &checker->error) : NULL;
    if (access.secret || !has_secret)
        checker->scout = scout_new(settings, &access, false, &checker->error);
    return checker;
}

void kafka_checker_free(struct kafka_checker *checker) {
    if (!checker)
        return;
    scout_free(checker->scout);
    clients_await(clock_ms() + LEAVE_MS);
    free(checker);
}

static bool says_auto_create(rd_kafka_event_t *answer) {
    const rd_kafka_DescribeConfigs_result_t *result =
        answer ? rd_kafka_event_DescribeConfigs_result(answer) : NULL;
    size_t count = 0;

    if (!result || rd_kafka_event_error(answer))
        return false;
    const rd_kafka_ConfigResource_t **brokers = rd_kafka_DescribeConfigs_result_resources(result, &count);
    const rd_kafka_ConfigEntry_t **entries =
        count ? rd_kafka_ConfigResource_configs(brokers[0], &count) : NULL;
    for (size_t i = 0; entries && i < count; i++)
        if (strcmp(rd_kafka_ConfigEntry_name(entries[i]), AUTO_CREATE) == 0)
            return slice_equal(slice_of(rd_kafka_ConfigEntry_value(entries[i])), slice_of("true"));
    return false;
}

/* False also if the broker will not tell. */
static bool creates_topics(struct kafka_checker *checker, int32_t broker) {
    const char *allowed = kafka_settings_property(checker->settings, "allow.auto.create.topics");
    rd_kafka_t *client = scout_client(checker->scout);

    if (allowed && strcmp(allowed, "true") != 0)
        return false;
    rd_kafka_queue_t *queue = rd_kafka_queue_new(client);
    rd_kafka_ConfigResource_t *resource =
        rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_BROKER, PG_NUMBER(broker));
    rd_kafka_DescribeConfigs(client, &resource, 1, NULL, queue);
    rd_kafka_event_t *answer = rd_kafka_queue_poll(queue, ASK_MS);
    bool creates = says_auto_create(answer);
    rd_kafka_event_destroy(answer);
    rd_kafka_ConfigResource_destroy(resource);
    rd_kafka_queue_destroy(queue);
    return creates;
}

static bool check_leaders(const struct rd_kafka_metadata_topic *topic, struct error *error) {
    for (int i = 0; i < topic->partition_cnt; i++) {
        if (topic->partitions[i].leader >= 0)
            continue;
        error_set(error, ERROR_TOPIC_UNAVAILABLE, "partition %d of topic \"%s\" has no leader",
                  topic->partitions[i].id, topic->topic);
        return error_hint(error, "Bring back the brokers that hold it. Its events wait until then.");
    }
    return true;
}

static void check_topic(struct check *check, const struct rd_kafka_metadata_topic *topic,
                        bool will_be_created) {
    const char *name = topic->topic;
    struct error error;

    switch (scout_topic_state(topic)) {
    case TOPIC_READY:
        if (!check_leaders(topic, &error))
            break;
        check_pass(check, "topic", "%s, with %d %s", name, topic->partition_cnt,
                   topic->partition_cnt == 1 ? "partition" : "partitions");
        return;
    case TOPIC_FORBIDDEN:
        error_set(&error, ERROR_TOPIC_UNAVAILABLE, "not authorized for topic \"%s\"", name);
        error_hint(
            &error,
            "Give the relay's Kafka user Write on it: kafka-acls.sh --bootstrap-server BROKER --add --producer --topic %s --allow-principal User:NAME",
            name);
        break;
    case TOPIC_INVALID:
        error_set(&error, ERROR_TOPIC_UNAVAILABLE, "Kafka does not take \"%s\" as a topic's name", name);
        error_hint(&error, "Change the route's topic.");
        break;
    case TOPIC_UNKNOWN:
    case TOPIC_MISSING:
        error_set(&error, ERROR_TOPIC_UNAVAILABLE, "topic \"%s\" does not exist%s", name,
                  will_be_created ? "; the brokers will create it, with their defaults" : "");
        error_hint(&error, "Create it: kafka-topics.sh --bootstrap-server BROKER --create --topic %s", name);
        break;
    }
    (will_be_created ? check_warn : check_fail)(check, "topic", &error);
}

void check_cluster(struct check *check, struct kafka_checker *checker, const struct topics *topics) {
    bool asked = false;
    bool creates = false;

    check_password_file(check, &checker->settings->password);
    for (size_t i = 0; checker->scout && i < topics->count; i++)
        scout_watch(checker->scout, topics->names[i]);
    const struct rd_kafka_metadata *cluster =
        checker->scout ? scout_survey(checker->scout, SURVEY_MS, &checker->error) : NULL;
    if (!cluster) {
        scout_free(TAKE(checker->scout));
        check_fail(check, "kafka", &checker->error);
        return;
    }
    check_pass(check, "kafka", "%s, a cluster of %d %s", checker->settings->brokers, cluster->broker_cnt,
               cluster->broker_cnt == 1 ? "broker" : "brokers");

    for (size_t i = 0; i < topics->count; i++) {
        for (const struct rd_kafka_metadata_topic *topic = cluster->topics;
             topic < cluster->topics + cluster->topic_cnt; topic++) {
            if (strcmp(topic->topic, topics->names[i]) != 0)
                continue;
            bool missing = scout_topic_state(topic) == TOPIC_MISSING;
            if (missing && !asked && cluster->broker_cnt > 0)
                creates = creates_topics(checker, cluster->brokers[0].id);
            asked |= missing;
            check_topic(check, topic, missing && creates);
        }
    }
}
