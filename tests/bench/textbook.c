/*
 * The outbox relay as books and blogs give it, and the benchmark's baseline. In one transaction: lock a
 * batch with FOR UPDATE SKIP LOCKED, publish it, flush, mark it by id.
 *
 *     textbook CONNINFO BROKERS SOURCE BATCH TICK_MS
 *
 * It sends the records that outboxd sends, with acks=all, and is given every cheap advantage: prepared
 * statements, no copy of the payload, no Nagle delay. It exits at the first error.
 */
#include "clients.h"

#include <libpq-fe.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum column {
    ID,
    AGGREGATE_TYPE,
    AGGREGATE_ID,
    EVENT_TYPE,
    PAYLOAD
};

#define UUID_LENGTH 36

static const char claim[] = "SELECT id, aggregate_type, aggregate_id, event_type, payload FROM outbox"
                            " WHERE published_at IS NULL ORDER BY seq + 0 LIMIT $1 FOR UPDATE SKIP LOCKED";
static const char mark[] = "UPDATE outbox SET published_at = now() WHERE id = ANY ($1::uuid[])";

static PGresult *checked(PGconn *database, PGresult *result) {
    if (PQresultStatus(result) != PGRES_COMMAND_OK && PQresultStatus(result) != PGRES_TUPLES_OK)
        errx(1, "%s", PQerrorMessage(database));
    return result;
}

static void on_delivery(rd_kafka_t *producer, const rd_kafka_message_t *message, void *opaque) {
    (void)producer;
    (void)opaque;
    kafka_check(message->err);
}

static rd_kafka_t *producer_open(const char *brokers) {
    rd_kafka_conf_t *conf = rd_kafka_conf_new();

    kafka_set(conf, "acks", "all");
    kafka_set(conf, "enable.idempotence", "true");
    kafka_set(conf, "partitioner", "murmur2_random");
    rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
    return kafka_open(RD_KAFKA_PRODUCER, conf, brokers);
}

static void publish(rd_kafka_t *producer, const char *source, const PGresult *rows, int row) {
    const char *type = PQgetvalue(rows, row, AGGREGATE_TYPE);
    char topic[256];

    snprintf(topic, sizeof topic, "outbox.event.%s", type);
    kafka_check(rd_kafka_producev(
        producer, RD_KAFKA_V_TOPIC(topic),
        RD_KAFKA_V_KEY(PQgetvalue(rows, row, AGGREGATE_ID), (size_t)PQgetlength(rows, row, AGGREGATE_ID)),
        RD_KAFKA_V_VALUE(PQgetvalue(rows, row, PAYLOAD), (size_t)PQgetlength(rows, row, PAYLOAD)),
        RD_KAFKA_V_HEADER("id", PQgetvalue(rows, row, ID), -1), RD_KAFKA_V_HEADER("source", source, -1),
        RD_KAFKA_V_HEADER("event_type", PQgetvalue(rows, row, EVENT_TYPE), -1),
        RD_KAFKA_V_HEADER("aggregate_type", type, -1), RD_KAFKA_V_END));
}

static void mark_published(PGconn *database, const PGresult *rows) {
    char *ids = malloc((size_t)PQntuples(rows) * (UUID_LENGTH + 1) + 2), *end = ids;

    if (!ids)
        err(1, "malloc");
    for (int row = 0; row < PQntuples(rows); row++) {
        *end++ = row == 0 ? '{' : ',';
        end = mempcpy(end, PQgetvalue(rows, row, ID), UUID_LENGTH);
    }
    memcpy(end, "}", 2);
    PQclear(checked(database, PQexecPrepared(database, "mark", 1, (const char *[]){ids}, NULL, NULL, 0)));
    free(ids);
}

static int relay_batch(PGconn *database, rd_kafka_t *producer, const char *source, const char *batch) {
    PQclear(checked(database, PQexec(database, "BEGIN")));
    PGresult *rows = checked(database, PQexecPrepared(database, "claim", 1, &batch, NULL, NULL, 0));
    int count = PQntuples(rows);

    for (int row = 0; row < count; row++)
        publish(producer, source, rows, row);
    if (count > 0) {
        kafka_check(rd_kafka_flush(producer, 60 * 1000));
        mark_published(database, rows);
    }
    PQclear(rows);
    PQclear(checked(database, PQexec(database, "COMMIT")));
    return count;
}

int main(int argc, char **argv) {
    if (argc != 6)
        errx(64, "usage: textbook CONNINFO BROKERS SOURCE BATCH TICK_MS");

    useconds_t tick_usec = (useconds_t)strtoul(argv[5], NULL, 10) * 1000;
    rd_kafka_t *producer = producer_open(argv[2]);
    PGconn *database = PQconnectdb(argv[1]);

    if (PQstatus(database) != CONNECTION_OK)
        errx(1, "%s", PQerrorMessage(database));
    /* Large batches would otherwise tip the planner into scanning the table for each. */
    PQclear(checked(database, PQexec(database, "SET enable_seqscan = off")));
    PQclear(checked(database, PQprepare(database, "claim", claim, 0, NULL)));
    PQclear(checked(database, PQprepare(database, "mark", mark, 0, NULL)));

    for (;;) {
        int count = relay_batch(database, producer, argv[3], argv[4]);

        if (tick_usec > 0)
            usleep(tick_usec);
        else if (count == 0)
            usleep(1000);
    }
}
