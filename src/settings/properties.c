/* librdkafka's properties: the library judges names and values, and outboxd keeps those it depends on. */
#include "settings/checks.h"

#include "base/text.h"
#include "settings/nearest.h"

#include <fnmatch.h>
#include <librdkafka/rdkafka.h>
#include <stdio.h>

DEFINE_AUTO(rd_kafka_conf_t *, rd_kafka_conf_destroy)

static const char *const aliases[][2] = {
    {"sasl.mechanisms", "sasl.mechanism"},
    {"queue.buffering.max.ms", "linger.ms"},
    {"compression.codec", "compression.type"},
    {"request.required.acks", "acks"},
    {"message.send.max.retries", "retries"},
    {"delivery.timeout.ms", "message.timeout.ms"},
    {"max.in.flight.requests.per.connection", "max.in.flight"},
    {"metadata.broker.list", "bootstrap.servers"},
};

static const char order[] = "the order of events depends on it";
static const char reports[] = "outboxd settles an event only on the broker's confirmation";
static const char queues[] = "outboxd sizes its own queues and batches";
static const char runtime[] = "outboxd manages the library's threads, events and logs";
static const char consumer[] = "it is for consumers";

static const struct {
    const char *pattern;
    const char *reason;
} reserved[] = {
    {"acks", "an event counts as published only once all in-sync replicas have it"},
    {"enable.idempotence", order},
    {"enable.gapless.guarantee", order},
    {"message.timeout.ms", order},
    {"retries", order},
    {"max.in.flight", order},
    {"queuing.strategy", order},
    {"api.version.request", order},
    {"partitioner", "a key must always go to the same partition, the one that Java clients choose"},
    {"transaction*", "outboxd does not use Kafka's transactions"},
    {"delivery.report.only.error", reports},
    {"produce.offset.report", reports},
    {"queue.buffering.max.messages", queues},
    {"queue.buffering.max.kbytes", queues},
    {"batch.num.messages", queues},
    {"bootstrap.servers", "the setting \"brokers\" names the brokers"},
    {"topic.blacklist", "it would hide topics from outboxd"},
    {"test.mock.*", "events would be settled without reaching Kafka"},
    {"plugin.library.paths", "a plugin could change or drop events"},
    {"enabled_events", runtime},
    {"internal.termination.signal", runtime},
    {"log.queue", runtime},
    {"statistics.interval.ms", runtime},
    {"group.*", consumer},
    {"auto.offset.reset", consumer},
    {"enable.auto.*", consumer},
    {"enable.partition.eof", consumer},
};

/* librdkafka has two names for some properties, and takes those of topics with a prefix too. */
static const char *canonical(const char *name) {
    if (strncmp(name, "topic.", 6) == 0 && strncmp(name, "topic.metadata.", 15) != 0 &&
        strcmp(name, "topic.blacklist") != 0)
        name += 6;
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (strcmp(name, aliases[i][0]) == 0)
            return aliases[i][1];
    return name;
}

const char *kafka_settings_property(const struct kafka_settings *kafka, const char *name) {
    for (size_t i = kafka->property_count; i-- > 0;)
        if (strcmp(canonical(kafka->properties[i].name), canonical(name)) == 0)
            return kafka->properties[i].value;
    return NULL;
}

/* The library lists its properties only as a Markdown table. */
static bool refuse_unknown(const char *name, struct error *error) {
    struct nearest nearest = {.wanted = name};
    AUTO(free) char *table = NULL;
    char *rest = NULL;
    size_t size = 0;
    FILE *stream = must(open_memstream(&table, &size));

    rd_kafka_conf_properties_show(stream);
    (void)fclose(stream);
    for (char *row = strtok_r(table, "\n", &rest); row; row = strtok_r(NULL, "\n", &rest)) {
        row[strcspn(row, " |")] = '\0';
        nearest_consider(&nearest, row);
    }
    error_set(error, ERROR_CONFIG, "librdkafka %s has no property \"%s\"", rd_kafka_version_str(), name);
    return error_hint(error, "The nearest valid name is \"%s\".", nearest.name);
}

/* A value with an "=" may be two properties run together. */
static bool may_hold_secret(const struct pair *property) {
    static const char *const words[] = {"pass", "secret", "key", "config"};

    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strstr(property->name, words[i]))
            return true;
    return strchr(property->value, '=') != NULL;
}

bool check_property(const struct pair *property, struct error *error) {
    const char *name = property->name;
    char cause[512];

    if (strpbrk(name, ": \t"))
        return error_set(error, ERROR_CONFIG, "a Kafka property must be \"name=value\"");
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (fnmatch(reserved[i].pattern, canonical(name), 0) == 0) {
            error_set(error, ERROR_CONFIG, "the Kafka property \"%s\" cannot be set: %s", name,
                      reserved[i].reason);
            return error_hint(error, "Remove it.");
        }

    AUTO(rd_kafka_conf_destroy) rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_conf_res_t result = rd_kafka_conf_set(conf, name, property->value, cause, sizeof cause);
    if (result == RD_KAFKA_CONF_OK)
        return true;
    if (result == RD_KAFKA_CONF_UNKNOWN)
        return refuse_unknown(name, error);
    /* For its reason, ask again with a value that is safe to quote. */
    if (may_hold_secret(property) &&
        rd_kafka_conf_set(conf, name, "...", cause, sizeof cause) == RD_KAFKA_CONF_OK)
        (void)snprintf(cause, sizeof cause, "its value is not valid");
    return error_set(error, ERROR_CONFIG, "librdkafka refuses the property \"%s\": %s", name, cause);
}

const char *check_kafka(const void *group, size_t earlier, struct error *error) {
    const struct kafka_settings *kafka = group;
    const char *protocol = kafka_settings_property(kafka, "security.protocol");
    const char *mechanism = kafka_settings_property(kafka, "sasl.mechanism");
    bool inline_password = kafka_settings_property(kafka, "sasl.password") != NULL;
    bool has_password = inline_password || secret_is_set(&kafka->password);
    bool sasl = protocol && strncasecmp(protocol, "sasl_", 5) == 0;
    bool by_password = mechanism && (strcmp(mechanism, "PLAIN") == 0 || strncmp(mechanism, "SCRAM-", 6) == 0);
    const char *culprit = check_secret(&kafka->password, inline_password, error);

    (void)earlier;
    if (culprit)
        return culprit;
    if (has_password && !(sasl && mechanism))
        error_set(error, ERROR_CONFIG,
                  "Kafka's password would not be used without a SASL protocol and mechanism");
    else if (sasl && by_password && !(has_password && kafka_settings_property(kafka, "sasl.username")))
        error_set(error, ERROR_CONFIG, "sasl.mechanism=%s needs sasl.username and a password", mechanism);
    else
        return NULL;
    error_hint(error,
               "For example: properties = [ \"security.protocol=SASL_SSL\", "
               "\"sasl.mechanism=SCRAM-SHA-512\", \"sasl.username=relay\" ]; password_file = \"...\";");
    return "properties";
}
