/* The library sends nothing more to a partition while five messages are in flight there, and its thread spins
 * for as long as any are queued behind those. So waves line up here, and go in rounds: a partition's next
 * round waits until the last one is confirmed.
 *
 * Pausing a partition while its round is handed over would make fuller batches, but the library keeps a note
 * of every pause for as long as the producer lives, and walks them all at the next. */
#include "kafka/producer.h"

#include "base/clock.h"
#include "base/index.h"
#include "base/log.h"
#include "base/thread.h"

enum {
    LAST_REPORTS_MS = 250,
    REPORTS_AT_ONCE = 256,
    MOST_IN_FLIGHT = 5, /* messages when a round starts, and full batches in it */
};

/* Of one partition. */
struct line {
    STAILQ_ENTRY(line) link;
    struct topic_handle *handle;
    int32_t partition_id;
    STAILQ_HEAD(, wave) waves; /* for the next round */
    size_t in_flight;
};

STAILQ_HEAD(lines, line);

struct topic_handle {
    char *name;
    rd_kafka_topic_t *topic;
    struct line **lines; /* by partition; NULL until one is used */
    size_t line_count;
};

struct producer {
    rd_kafka_t *client;
    rd_kafka_queue_t *events;
    int bell;
    struct index topics;
    size_t batch_bytes;
    struct waves waves;
    struct lines waiting; /* those with waves */
    int64_t deadline_ms;  /* NEVER until it is spent */
    char complaint[256];
};

static void ring(rd_kafka_t *client, void *producer) {
    (void)client;
    bell_ring(((struct producer *)producer)->bell);
}

struct producer *producer_new(const struct kafka_settings *settings, const struct client_access *access,
                              size_t batch_bytes, int bell, struct error *error) {
    AUTO(free) char *batch_size = must_format("%zu", GREATER(batch_bytes, 1));
    const char *pipelines = batch_bytes ? "true" : "false";
    /* With these the broker takes a producer's batches only in sequence, and the library stops rather
     * than skip one. It never gives up on an event by itself: that would be a gap. The readers' budgets
     * bound the queue. */
    const struct property fixed[] = {
        {"acks", "all"},
        {"enable.idempotence", pipelines},
        {"enable.gapless.guarantee", pipelines},
        {"message.timeout.ms", "0"},
        {"batch.size", batch_size},
        {"batch.num.messages", batch_bytes ? "100000" : "1"},
        {"queue.buffering.max.messages", "10000000"},
        {"allow.auto.create.topics", "false"},
        {0},
    };
    rd_kafka_t *client = client_new(settings, access, fixed, error);

    if (!client)
        return NULL;
    struct producer *producer = must_malloc(sizeof *producer);
    *producer = (struct producer){.client = client,
                                  .events = rd_kafka_queue_get_main(client),
                                  .bell = bell,
                                  .batch_bytes = batch_bytes,
                                  .deadline_ms = NEVER};
    TAILQ_INIT(&producer->waves);
    STAILQ_INIT(&producer->waiting);
    rd_kafka_queue_cb_event_enable(producer->events, ring, producer);
    return producer;
}

static void topic_handle_free(void *item) {
    struct topic_handle *handle = item;

    rd_kafka_topic_destroy(handle->topic);
    for (size_t i = 0; i < handle->line_count; i++)
        free(handle->lines[i]);
    free(handle->lines);
    free(handle->name);
    free(handle);
}

static void end_wave(struct producer *producer, struct wave *wave, struct waves *ended) {
    for (const struct parcel *parcel = wave->first;
         wave->sent > 0 && parcel->confirmed && ++wave->confirmed < wave->sent;)
        parcel = parcel->next;
    TAILQ_REMOVE(&producer->waves, wave, link);
    TAILQ_INSERT_TAIL(ended, wave, link);
}

void producer_end_waves(struct producer *producer, struct waves *ended) {
    while (!TAILQ_EMPTY(&producer->waves))
        end_wave(producer, TAILQ_FIRST(&producer->waves), ended);
}

void producer_free(struct producer *producer) {
    if (!producer)
        return;
    rd_kafka_queue_cb_event_enable(producer->events, NULL, NULL);
    rd_kafka_queue_destroy(producer->events);
    index_free(&producer->topics, topic_handle_free);
    client_free(producer->client);
    free(producer);
}

rd_kafka_t *producer_client(struct producer *producer) {
    return producer->client;
}

/* Making the handle asks for the topic's metadata at once; producing by name would wait a second. */
static struct topic_handle *find_topic(struct producer *producer, const char *name) {
    struct topic_handle *handle = index_find(&producer->topics, name);

    if (!handle) {
        handle = must_malloc(sizeof *handle);
        *handle = (struct topic_handle){must_strdup(name),
                                        .topic = must(rd_kafka_topic_new(producer->client, name, NULL))};
        index_add(&producer->topics, handle);
    }
    return handle;
}

static struct line *find_line(struct topic_handle *handle, int32_t partition_id) {
    size_t at = (size_t)partition_id;

    if (at >= handle->line_count)
        handle->lines = must_resize(handle->lines, at + 1, sizeof(struct line *));
    while (at >= handle->line_count)
        handle->lines[handle->line_count++] = NULL;
    if (!handle->lines[at]) {
        handle->lines[at] = must_malloc(sizeof(struct line));
        *handle->lines[at] = (struct line){.handle = handle, .partition_id = partition_id};
        STAILQ_INIT(&handle->lines[at]->waves);
    }
    return handle->lines[at];
}

static rd_kafka_resp_err_t produce(struct producer *producer, rd_kafka_topic_t *topic, int32_t partition_id,
                                   struct parcel *parcel) {
    const struct record *record = &parcel->record;
    rd_kafka_headers_t *headers = rd_kafka_headers_new(record->header_count);

    for (const struct header *header = record->headers; header < record->headers + record->header_count;
         header++)
        rd_kafka_header_add(headers, header->name.data, (ssize_t)header->name.size, header->value.data,
                            (ssize_t)header->value.size);
    /* Copied, because a spent producer outlives the events that it never reported. */
    rd_kafka_resp_err_t code = rd_kafka_producev(
        producer->client, RD_KAFKA_V_RKT(topic), RD_KAFKA_V_PARTITION(partition_id),
        RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY), RD_KAFKA_V_KEY(record->key.data, record->key.size),
        RD_KAFKA_VTYPE_VALUE, record->value.data, record->value.size, RD_KAFKA_V_HEADERS(headers),
        RD_KAFKA_V_OPAQUE(parcel), RD_KAFKA_V_END);
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR)
        rd_kafka_headers_destroy(headers);
    return code;
}

void producer_take(struct producer *producer, struct wave *wave, size_t count) {
    struct line *line = find_line(find_topic(producer, wave->first->record.topic), wave->partition_id);

    wave->line = line;
    wave->unreported = count;
    TAILQ_INSERT_TAIL(&producer->waves, wave, link);
    if (STAILQ_EMPTY(&line->waves))
        STAILQ_INSERT_TAIL(&producer->waiting, line, link);
    STAILQ_INSERT_TAIL(&line->waves, wave, lined_up);
}

/* Returns how many bytes went. Nothing follows an event that the library refuses. */
static size_t send_wave(struct producer *producer, struct wave *wave, size_t most_bytes,
                        struct waves *ended) {
    struct line *line = wave->line;
    rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR_NO_ERROR;
    size_t bytes = 0;

    for (struct parcel *parcel = wave->first;; parcel = parcel->next) {
        parcel->wave = wave;
        parcel->confirmed = false;
        code = produce(producer, line->handle->topic, line->partition_id, parcel);
        bytes += parcel->size;
        if (code != RD_KAFKA_RESP_ERR_NO_ERROR || ++wave->sent == wave->unreported || bytes >= most_bytes)
            break;
    }
    line->in_flight += wave->sent;
    wave->unreported = wave->sent;
    if (wave->sent == 0) {
        wave->code = code;
        end_wave(producer, wave, ended);
    }
    return bytes;
}

static void send_round(struct producer *producer, struct line *line, struct waves *ended) {
    size_t most_bytes = producer->batch_bytes ? (MOST_IN_FLIGHT - 1) * producer->batch_bytes : SIZE_MAX;

    for (size_t bytes = 0; bytes < most_bytes && !STAILQ_EMPTY(&line->waves);) {
        struct wave *wave = STAILQ_FIRST(&line->waves);
        STAILQ_REMOVE_HEAD(&line->waves, lined_up);
        bytes += send_wave(producer, wave, most_bytes - bytes, ended);
    }
}

/* Events that go alone have no such limit. */
static bool may_send(const struct producer *producer, const struct line *line) {
    return line->in_flight < MOST_IN_FLIGHT || !producer->batch_bytes;
}

void producer_send(struct producer *producer, struct waves *ended) {
    struct lines lines = STAILQ_HEAD_INITIALIZER(lines);

    if (producer_is_spent(producer))
        return;
    STAILQ_CONCAT(&lines, &producer->waiting);
    for (struct line *line = NULL; (line = STAILQ_FIRST(&lines));) {
        STAILQ_REMOVE_HEAD(&lines, link);
        if (may_send(producer, line))
            send_round(producer, line, ended);
        if (!STAILQ_EMPTY(&line->waves))
            STAILQ_INSERT_TAIL(&producer->waiting, line, link);
    }
}

static void take_report(struct producer *producer, const rd_kafka_message_t *report, int64_t now_ms,
                        struct waves *ended) {
    struct parcel *parcel = report->_private;
    struct wave *wave = parcel->wave;

    /* When a later batch lands, the library reports the earlier ones as delivered, with no offset. A broker
     * that did not know this producer yet may have taken the later one alone. */
    parcel->confirmed = report->err == RD_KAFKA_RESP_ERR_NO_ERROR && report->offset >= 0;
    if (parcel->confirmed)
        wave->heard_ms = now_ms;
    /* The broker's own word says more than the purge that follows it. */
    if (report->err != RD_KAFKA_RESP_ERR_NO_ERROR && wave->code <= RD_KAFKA_RESP_ERR_NO_ERROR)
        wave->code = report->err;
    wave->line->in_flight--;
    if (--wave->unreported == 0)
        end_wave(producer, wave, ended);
}

static void take_event(struct producer *producer, rd_kafka_event_t *event, int64_t now_ms,
                       struct waves *ended) {
    const rd_kafka_message_t *reports[REPORTS_AT_ONCE];

    if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_DR) {
        for (size_t count = 0; (count = rd_kafka_event_message_array(event, reports, COUNT_OF(reports))) > 0;)
            for (size_t i = 0; i < count; i++)
                take_report(producer, reports[i], now_ms, ended);
    } else if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_ERROR &&
               rd_kafka_event_error(event) != RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN) {
        (void)snprintf(producer->complaint, sizeof producer->complaint, "%s",
                       rd_kafka_event_error_string(event));
        if (rd_kafka_event_error_is_fatal(event))
            producer_retire(producer, now_ms);
    }
}

void producer_collect(struct producer *producer, int64_t now_ms, struct waves *ended) {
    for (rd_kafka_event_t *event = NULL; (event = rd_kafka_queue_poll(producer->events, 0));
         rd_kafka_event_destroy(event))
        take_event(producer, event, now_ms, ended);
}

bool producer_overhear(struct producer *producer,
                       void (*tell)(void *context, const char *topic, int32_t partition_id, int64_t took_ms),
                       void *context) {
    for (rd_kafka_event_t *event = NULL; (event = rd_kafka_queue_poll(producer->events, 0));
         rd_kafka_event_destroy(event))
        for (const rd_kafka_message_t *report = NULL; (report = rd_kafka_event_message_next(event));)
            if (report->err == RD_KAFKA_RESP_ERR_NO_ERROR)
                tell(context, rd_kafka_topic_name(report->rkt), report->partition,
                     rd_kafka_message_latency(report) / 1000);
    return rd_kafka_outq_len(producer->client) > 0;
}

void producer_retire(struct producer *producer, int64_t now_ms) {
    producer->deadline_ms = LESSER(producer->deadline_ms, now_ms + LAST_REPORTS_MS);
}

bool producer_is_spent(const struct producer *producer) {
    return producer->deadline_ms != NEVER;
}

/* After a fatal error, some reports never come. */
bool producer_is_done(const struct producer *producer, int64_t now_ms) {
    return producer_is_spent(producer) && (now_ms >= producer->deadline_ms || TAILQ_EMPTY(&producer->waves));
}

const struct waves *producer_waves(const struct producer *producer) {
    return &producer->waves;
}

const char *producer_complaint(const struct producer *producer) {
    return producer->complaint;
}
