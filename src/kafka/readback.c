/* A scout asks for the topics' partitions, settings and offsets. Then a consumer reads a few partitions at a
 * time, which bounds what it buffers. Whatever keeps a record from being read is an error: it must never pass
 * for a record that is not there. */
#include "kafka/readback.h"

#include "base/clock.h"
#include "base/text.h"
#include "kafka/scout.h"

enum {
    SURVEY_MS = 5000,
    ASK_MS = 10 * 1000,
    SILENCE_MS = 30 * 1000,
    POLL_MS = 200,
    LEAVE_MS = 500,
    PARTITIONS_AT_ONCE = 8,
};

/* A partition's offsets that are yet to be read. */
struct stretch {
    struct readback_topic *topic;
    int32_t id;
    int64_t next;
    int64_t end;
    bool from_start;
    rd_kafka_topic_t *handle; /* while it is being read */
};

struct reading {
    const struct index *topics;
    struct readback_visitor *visitor;
    struct stretch *stretches;
    size_t count;
    int32_t broker; /* one that is up: a partition's leader */

    rd_kafka_t *consumer;
    rd_kafka_queue_t *records;
    struct stretch *open[PARTITIONS_AT_ONCE];
    size_t open_count;
    size_t started;
};

DEFINE_AUTO(rd_kafka_topic_partition_list_t *, rd_kafka_topic_partition_list_destroy)

struct readback_topic *readback_topic_new(const char *name) {
    struct readback_topic *topic = must_malloc(sizeof *topic);

    *topic = (struct readback_topic){.name = must_strdup(name), .from_ms = NEVER, .compacts = true};
    return topic;
}

void readback_topic_free(void *topic) {
    free(((struct readback_topic *)topic)->name);
    free(((struct readback_topic *)topic)->partitions);
    free(topic);
}

struct slice readback_header(const rd_kafka_message_t *message, const char *name) {
    rd_kafka_headers_t *headers = NULL;
    const void *value = NULL;
    size_t size = 0;

    if (rd_kafka_message_headers(message, &headers) || rd_kafka_header_get(headers, 0, name, &value, &size))
        return (struct slice){0};
    return (struct slice){value, size};
}

static bool cannot_read(const char *topic, rd_kafka_resp_err_t code, struct error *error) {
    error_set(error, ERROR_TOPIC_UNAVAILABLE, "could not read %s%s: %s", topic ? "topic " : "the topics",
              topic ? topic : "", rd_kafka_err2str(code));
    if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
        return error_hint(error,
                          "Give the Kafka user Read and DescribeConfigs on the topic, or pass -c with a "
                          "config that names one who has them.");
    return error_hint(error, "Try again once every partition has a leader; outboxctl check tells.");
}

static bool find_partitions(struct reading *reading, struct scout *scout, struct error *error) {
    for (size_t i = 0; i < reading->topics->count; i++)
        scout_watch(scout, ((struct readback_topic *)reading->topics->items[i])->name);
    const struct rd_kafka_metadata *cluster = scout_survey(scout, SURVEY_MS, error);

    for (int i = 0; cluster && i < cluster->topic_cnt; i++) {
        const struct rd_kafka_metadata_topic *found = &cluster->topics[i];
        struct readback_topic *topic = index_find(reading->topics, found->topic);
        if (!topic || found->err == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
            continue;
        if (scout_topic_state(found) != TOPIC_READY)
            return cannot_read(topic->name, found->err, error);
        reading->broker = GREATER(reading->broker, found->partitions[0].leader);
        topic->partition_count = found->partition_cnt;
        free(topic->partitions);
        topic->partitions = must_calloc((size_t)found->partition_cnt, sizeof *topic->partitions);
        reading->stretches = must_resize(reading->stretches, reading->count + (size_t)found->partition_cnt,
                                         sizeof(struct stretch));
        for (int32_t id = 0; id < found->partition_cnt; id++)
            reading->stretches[reading->count++] = (struct stretch){.topic = topic, .id = id};
    }
    return cluster != NULL;
}

static const char *setting_of(const rd_kafka_ConfigResource_t *resource, const char *name) {
    size_t count = 0;
    const rd_kafka_ConfigEntry_t **entries = rd_kafka_ConfigResource_configs(resource, &count);

    for (size_t i = 0; i < count; i++)
        if (strcmp(rd_kafka_ConfigEntry_name(entries[i]), name) == 0 &&
            rd_kafka_ConfigEntry_value(entries[i]))
            return rd_kafka_ConfigEntry_value(entries[i]);
    return "";
}

static void take_settings(struct readback_topic *topic, const rd_kafka_ConfigResource_t *resource) {
    const char *policy = setting_of(resource, "cleanup.policy");
    int64_t retention_ms = strtoll(setting_of(resource, "retention.ms"), NULL, 10);
    bool limited_in_size = strtoll(setting_of(resource, "retention.bytes"), NULL, 10) >= 0;

    if (!topic || !*policy)
        return;
    topic->settings_known = true;
    topic->compacts = strstr(policy, "compact") != NULL;
    topic->tombstones_kept_ms = strtoll(setting_of(resource, "delete.retention.ms"), NULL, 10);
    topic->kept_ms = NEVER;
    if (strstr(policy, "delete") && (limited_in_size || retention_ms >= 0))
        topic->kept_ms = limited_in_size ? 0 : retention_ms;
}

/* A broker may be unable or unwilling to tell. One that does not answer is another matter. */
static bool find_settings(const struct reading *reading, rd_kafka_t *client, struct error *error) {
    const struct index *topics = reading->topics;
    rd_kafka_AdminOptions_t *options = rd_kafka_AdminOptions_new(client, RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS);
    AUTO(free) rd_kafka_ConfigResource_t **asked = must_calloc(topics->count, sizeof *asked);
    rd_kafka_queue_t *queue = rd_kafka_queue_new(client);
    size_t count = 0;

    for (size_t i = 0; i < topics->count; i++)
        asked[i] = rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC,
                                               ((struct readback_topic *)topics->items[i])->name);
    rd_kafka_AdminOptions_set_broker(options, reading->broker, NULL, 0);
    rd_kafka_DescribeConfigs(client, asked, topics->count, options, queue);
    rd_kafka_event_t *answer = rd_kafka_queue_poll(queue, ASK_MS);
    rd_kafka_resp_err_t code = answer ? rd_kafka_event_error(answer) : RD_KAFKA_RESP_ERR__TIMED_OUT;
    if (!code) {
        const rd_kafka_ConfigResource_t **told =
            rd_kafka_DescribeConfigs_result_resources(rd_kafka_event_DescribeConfigs_result(answer), &count);
        for (size_t i = 0; i < count; i++)
            take_settings(index_find(topics, rd_kafka_ConfigResource_name(told[i])), told[i]);
    }
    rd_kafka_event_destroy(answer);
    rd_kafka_ConfigResource_destroy_array(asked, topics->count);
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_queue_destroy(queue);
    return !code || code == RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE || cannot_read(NULL, code, error);
}

/* `when` is RD_KAFKA_OFFSET_BEGINNING or _END, or 0 for each topic's from_ms. */
static bool ask_offsets(const struct reading *reading, rd_kafka_t *client, int64_t when,
                        rd_kafka_topic_partition_list_t *list, struct error *error) {
    for (const struct stretch *stretch = reading->stretches; stretch < reading->stretches + reading->count;
         stretch++)
        rd_kafka_topic_partition_list_add(list, stretch->topic->name, stretch->id)->offset =
            when ? when : GREATER(stretch->topic->from_ms, 0);
    rd_kafka_resp_err_t code = rd_kafka_offsets_for_times(client, list, ASK_MS);

    for (int i = 0; i < list->cnt; i++)
        if (list->elems[i].err)
            return cannot_read(list->elems[i].topic, list->elems[i].err, error);
    return !code || cannot_read(NULL, code, error);
}

/* A topic that should have recent records and has none is read whole: a clock may be wrong. */
static bool has_recent(const struct reading *reading, size_t index,
                       const rd_kafka_topic_partition_list_t *recent) {
    const struct stretch *stretch = &reading->stretches[index];

    for (int32_t id = 0; id < stretch->topic->partition_count; id++)
        if (recent->elems[index - (size_t)stretch->id + (size_t)id].offset >= 0)
            return true;
    return false;
}

static bool find_stretches(struct reading *reading, rd_kafka_t *client, struct error *error) {
    AUTO(rd_kafka_topic_partition_list_destroy)
    rd_kafka_topic_partition_list_t *lows = rd_kafka_topic_partition_list_new(0);
    AUTO(rd_kafka_topic_partition_list_destroy)
    rd_kafka_topic_partition_list_t *recent = rd_kafka_topic_partition_list_new(0);
    AUTO(rd_kafka_topic_partition_list_destroy)
    rd_kafka_topic_partition_list_t *ends = rd_kafka_topic_partition_list_new(0);

    if (!ask_offsets(reading, client, RD_KAFKA_OFFSET_END, ends, error) ||
        !ask_offsets(reading, client, 0, recent, error) ||
        !ask_offsets(reading, client, RD_KAFKA_OFFSET_BEGINNING, lows, error))
        return false;
    for (size_t i = 0; i < reading->count; i++) {
        struct stretch *stretch = &reading->stretches[i];
        int64_t low = lows->elems[i].offset;
        int64_t first = recent->elems[i].offset;
        stretch->end = ends->elems[i].offset;
        if (first < 0)
            first = has_recent(reading, i, recent) ? stretch->end : low;
        /* One offset earlier, so that a gap just before the first recent record shows. */
        stretch->next = LESSER(GREATER(low, first - 1), stretch->end);
        stretch->from_start = stretch->next <= low;
        stretch->topic->partitions[stretch->id] =
            (struct readback_partition){.trimmed = stretch->from_start && low > 0, .first_ms = NEVER};
        reading->visitor->offset_count += stretch->end - stretch->next;
    }
    return true;
}

static bool open_more(struct reading *reading, struct error *error) {
    while (reading->open_count < PARTITIONS_AT_ONCE && reading->started < reading->count) {
        struct stretch *stretch = &reading->stretches[reading->started++];
        if (stretch->next == stretch->end)
            continue;
        stretch->handle = must(rd_kafka_topic_new(reading->consumer, stretch->topic->name, NULL));
        reading->open[reading->open_count++] = stretch;
        if (rd_kafka_consume_start_queue(stretch->handle, stretch->id,
                                         stretch->from_start ? RD_KAFKA_OFFSET_BEGINNING : stretch->next,
                                         reading->records) != 0)
            return cannot_read(stretch->topic->name, rd_kafka_last_error(), error);
    }
    return true;
}

static void close_stretch(struct reading *reading, size_t slot) {
    struct stretch *stretch = reading->open[slot];

    rd_kafka_consume_stop(stretch->handle, stretch->id);
    rd_kafka_topic_destroy(TAKE(stretch->handle));
    reading->open[slot] = reading->open[--reading->open_count];
}

static bool take(struct reading *reading, const rd_kafka_message_t *record, struct error *error) {
    size_t slot = 0;

    while (slot < reading->open_count &&
           (reading->open[slot]->handle != record->rkt || reading->open[slot]->id != record->partition))
        slot++;
    if (slot == reading->open_count)
        return true;
    struct stretch *stretch = reading->open[slot];
    struct readback_partition *partition = &stretch->topic->partitions[stretch->id];
    if (record->err && record->err != RD_KAFKA_RESP_ERR__PARTITION_EOF)
        return cannot_read(stretch->topic->name, record->err, error);

    bool wanted = !record->err && record->offset < stretch->end;
    int64_t offset = wanted ? record->offset : stretch->end;
    if (offset > stretch->next) {
        partition->gaps = true;
        partition->trimmed |= stretch->from_start && partition->first_ms == NEVER;
    }
    if (wanted && partition->first_ms == NEVER)
        partition->first_ms = rd_kafka_message_timestamp(record, NULL);
    reading->visitor->offsets_done += offset + wanted - stretch->next;
    stretch->next = offset + wanted;
    if (wanted && !reading->visitor->visit(stretch->topic, record, reading->visitor->context, error))
        return false;
    if (stretch->next == stretch->end)
        close_stretch(reading, slot);
    return true;
}

static bool consume(struct reading *reading, struct error *error) {
    for (int silent_ms = 0; open_more(reading, error);) {
        if (reading->open_count == 0)
            return true;
        rd_kafka_message_t *record = rd_kafka_consume_queue(reading->records, POLL_MS);
        silent_ms = record ? 0 : silent_ms + POLL_MS;
        if (silent_ms >= SILENCE_MS)
            return cannot_read(reading->open[0]->topic->name, RD_KAFKA_RESP_ERR__TIMED_OUT, error);
        if (!record)
            continue;
        bool taken = take(reading, record, error);
        rd_kafka_message_destroy(record);
        if (!taken)
            return false;
    }
    return false;
}

static bool read_stretches(struct reading *reading, const struct kafka_settings *settings,
                           const struct client_access *access, struct error *error) {
    static const struct property fixed[] = {
        {"allow.auto.create.topics", "false"},
        {"enable.auto.commit", "false"},
        {"enable.partition.eof", "true"},
        {"auto.offset.reset", "error"},
        {"isolation.level", "read_uncommitted"},
        {"fetch.wait.max.ms", "10"},
        {"fetch.error.backoff.ms", "50"},
        {"queued.max.messages.kbytes", "32768"},
        {0},
    };

    reading->consumer = client_new_consumer(settings, access, fixed, error);
    if (!reading->consumer)
        return false;
    reading->records = rd_kafka_queue_new(reading->consumer);
    bool done = consume(reading, error);
    while (reading->open_count > 0)
        close_stretch(reading, 0);
    rd_kafka_queue_destroy(reading->records);
    client_free(reading->consumer);
    return done;
}

bool readback(const struct kafka_settings *settings, const struct index *topics,
              struct readback_visitor *visitor, struct error *error) {
    AUTO(client_access_free) struct client_access access = {0};
    struct reading reading = {.topics = topics, .visitor = visitor};

    if (topics->count == 0)
        return true;
    if (secret_is_set(&settings->password) && !(access.secret = secret_fetch(&settings->password, error)))
        return false;
    struct scout *scout = scout_new(settings, &access, false, error);
    bool done = scout && find_partitions(&reading, scout, error);
    if (done && reading.count > 0)
        done = find_settings(&reading, scout_client(scout), error) &&
               find_stretches(&reading, scout_client(scout), error) &&
               read_stretches(&reading, settings, &access, error);
    scout_free(scout);
    free(reading.stretches);
    clients_await(clock_ms() + LEAVE_MS);
    return done;
}
