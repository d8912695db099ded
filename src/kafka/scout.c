#include "kafka/scout.h"

#include "base/clock.h"
#include "base/thread.h"

#include <string.h>
#include <strings.h>

enum {
    GLANCE_MS = 200,
    SCRAM_FIXED_IN = 0x020601ff
};

/* What an errand needs, since a stop may leave it behind. */
struct link {
    rd_kafka_t *client;
    rd_kafka_queue_t *events;
    rd_kafka_topic_t **topics;
    size_t topic_count;
    int timeout_ms;
    const struct rd_kafka_metadata *answer;
    rd_kafka_resp_err_t code;
    char cause[512]; /* the most telling error that the library reported */
    rd_kafka_resp_err_t cause_code;
    bool hopeless;
};

struct scout {
    const struct kafka_settings *settings;
    struct link *link;
};

static void link_free(void *context) {
    struct link *link = context;

    if (!link)
        return;
    if (link->answer)
        rd_kafka_metadata_destroy(link->answer);
    for (size_t i = 0; i < link->topic_count; i++)
        rd_kafka_topic_destroy(link->topics[i]);
    free(link->topics);
    rd_kafka_queue_destroy(link->events);
    client_free(link->client);
    free(link);
}

struct scout *scout_new(const struct kafka_settings *settings, const struct client_access *access,
                        bool may_create, struct error *error) {
    const struct property fixed[] = {{may_create ? NULL : "allow.auto.create.topics", "false"}, {0}};
    rd_kafka_t *client = client_new(settings, access, fixed, error);

    if (!client)
        return NULL;
    struct scout *scout = must_malloc(sizeof *scout);
    *scout = (struct scout){settings, must_calloc(1, sizeof *scout->link)};
    scout->link->client = client;
    scout->link->events = rd_kafka_queue_get_main(client);
    return scout;
}

void scout_free(struct scout *scout) {
    if (scout)
        link_free(scout->link);
    free(scout);
}

void scout_watch(struct scout *scout, const char *topic) {
    struct link *link = scout->link;

    link->topics = must_resize(link->topics, link->topic_count + 1, sizeof(rd_kafka_topic_t *));
    link->topics[link->topic_count++] = must(rd_kafka_topic_new(link->client, topic, NULL));
}

static void take_errors(struct link *link) {
    for (rd_kafka_event_t *event = NULL; (event = rd_kafka_queue_poll(link->events, 0));
         rd_kafka_event_destroy(event)) {
        rd_kafka_resp_err_t code = rd_kafka_event_error(event);
        if (rd_kafka_event_type(event) != RD_KAFKA_EVENT_ERROR)
            continue;
        if (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN) {
            link->hopeless = true;
        } else if (link->cause_code != RD_KAFKA_RESP_ERR__AUTHENTICATION) {
            link->cause_code = code;
            (void)snprintf(link->cause, sizeof link->cause, "%s", rd_kafka_event_error_string(event));
        }
    }
}

/* A glance first, so that a refusal is reported without waiting out the deadline. */
static void survey_run(void *context) {
    struct link *link = context;

    link->code = rd_kafka_metadata(link->client, 0, NULL, &link->answer, GLANCE_MS);
    take_errors(link);
    if (link->code == RD_KAFKA_RESP_ERR_NO_ERROR || link->hopeless)
        return;
    link->code = rd_kafka_metadata(link->client, 0, NULL, &link->answer, link->timeout_ms);
    take_errors(link);
}

static void explain_login(const char *cause, const struct kafka_settings *settings, struct error *error) {
    const char *mechanism = kafka_settings_property(settings, "sasl.mechanism");
    bool scram = strstr(cause, "SCRAM") || (mechanism && strncasecmp(mechanism, "SCRAM", 5) == 0);

    error_set(error, ERROR_KAFKA_LOGIN, "Kafka refused the login: %s", cause);
    if (scram && rd_kafka_version() < SCRAM_FIXED_IN)
        error_hint(error,
                   "Check sasl.username and the password. If they are right: Kafka 4 refuses SCRAM from "
                   "librdkafka before 2.6.1 as invalid credentials, and this is %s. Upgrade it, or use "
                   "PLAIN over TLS.",
                   rd_kafka_version_str());
    else
        error_hint(error, "Check sasl.mechanism, sasl.username and the password or token.");
}

static void explain(struct link *link, const struct kafka_settings *settings, struct error *error) {
    /* The library appends how long each attempt took, which would make every failure news. */
    char *timing = strstr(link->cause, " (after ");
    if (timing)
        *timing = '\0';

    if (link->cause_code == RD_KAFKA_RESP_ERR__AUTHENTICATION) {
        explain_login(link->cause, settings, error);
        return;
    }
    if (link->cause[0])
        error_set(error, ERROR_KAFKA_CONNECTION, "could not connect to Kafka: %s", link->cause);
    else
        error_set(error, ERROR_KAFKA_CONNECTION, "could not connect to Kafka: no answer from %s",
                  settings->brokers);
    /* With TLS 1.3, a refusal of our certificate may come after the handshake, as a failed read. */
    if (link->cause_code == RD_KAFKA_RESP_ERR__SSL || strstr(link->cause, "SSL routines"))
        error_hint(error, "Check security.protocol, ssl.ca.location and the client's certificate in "
                          "kafka.properties.");
    else
        error_hint(error, "Check that the brokers are running, that kafka.brokers names them, and that "
                          "security.protocol matches their listener.");
}

const struct rd_kafka_metadata *scout_survey(struct scout *scout, int timeout_ms, struct error *error) {
    struct link *link = scout->link;

    /* Before the first survey, a refusal is not old news, and the library tells of it only once. */
    if (link->answer) {
        rd_kafka_metadata_destroy(TAKE(link->answer));
        take_errors(link);
        link->hopeless = false;
    }
    link->timeout_ms = timeout_ms;
    if (!thread_errand(survey_run, link_free, link, NEVER)) {
        scout->link = NULL;
        error_set(error, ERROR_KAFKA_CONNECTION, "stopped while waiting for Kafka");
        return NULL;
    }
    if (link->code != RD_KAFKA_RESP_ERR_NO_ERROR) {
        explain(link, scout->settings, error);
        return NULL;
    }
    link->cause[0] = '\0';
    link->cause_code = RD_KAFKA_RESP_ERR_NO_ERROR;
    return link->answer;
}

rd_kafka_t *scout_client(struct scout *scout) {
    return scout->link->client;
}

enum topic_state scout_topic_state(const struct rd_kafka_metadata_topic *topic) {
    if (topic->err == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
        return TOPIC_FORBIDDEN;
    if (topic->err == RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION)
        return TOPIC_INVALID;
    return topic->err == RD_KAFKA_RESP_ERR_NO_ERROR && topic->partition_cnt > 0 ? TOPIC_READY : TOPIC_MISSING;
}
