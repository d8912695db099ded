/*
 * The consumer of the latency benchmarks, in C so that it leaves the cores to what is measured.
 *
 *     stopwatch BROKERS TOPIC PARTITIONS
 *
 * Reads the topic from its end, and prints "ready" once it knows where that is. From SIGTERM it reads on
 * until the topic has been quiet for a moment. Each event gives a line of two numbers, in microseconds: the
 * "at" member of its payload, and how much later it arrived.
 */
#include "clients.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static volatile sig_atomic_t stopping;

/* The clock that PostgreSQL's clock_timestamp() reads. */
static int64_t now_usec(void) {
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void on_signal(int number) {
    (void)number;
    stopping = 1;
}

static void report(const rd_kafka_message_t *message) {
    static const char member[] = "\"at\": ";
    int64_t arrived_usec = now_usec();
    const char *found = memmem(message->payload, message->len, member, strlen(member));

    if (!found)
        errx(1, "the record at offset %" PRId64 " has no \"at\" member", message->offset);
    /* The payload is a JSON object, so a comma or a brace ends the number. */
    int64_t written_usec = strtoll(found + strlen(member), NULL, 10);

    printf("%" PRId64 " %" PRId64 "\n", written_usec, arrived_usec - written_usec);
}

int main(int argc, char **argv) {
    if (argc != 4)
        errx(64, "usage: stopwatch BROKERS TOPIC PARTITIONS");

    int32_t partitions = (int32_t)strtol(argv[3], NULL, 10);
    rd_kafka_t *consumer = kafka_open(RD_KAFKA_CONSUMER, rd_kafka_conf_new(), argv[1]);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(consumer, argv[2], NULL);
    rd_kafka_queue_t *queue = rd_kafka_queue_new(consumer);

    signal(SIGTERM, on_signal);
    for (int32_t partition = 0; partition < partitions; partition++) {
        int64_t first, end;

        kafka_check(rd_kafka_query_watermark_offsets(consumer, argv[2], partition, &first, &end, 30 * 1000));
        if (rd_kafka_consume_start_queue(topic, partition, end, queue) != 0)
            kafka_check(rd_kafka_last_error());
    }
    puts("ready");
    fflush(stdout);

    for (;;) {
        int last_chance = stopping;
        rd_kafka_message_t *message = rd_kafka_consume_queue(queue, 200);

        if (message) {
            kafka_check(message->err);
            report(message);
            rd_kafka_message_destroy(message);
        } else if (last_chance) {
            return fflush(stdout) != 0;
        }
    }
}
