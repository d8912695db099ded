/* clients.h: what the benchmark's two C programs share. Every error ends the program. */
#pragma once

#include <err.h>
#include <librdkafka/rdkafka.h>

static inline void kafka_check(rd_kafka_resp_err_t code) {
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR)
        errx(1, "%s", rd_kafka_err2str(code));
}

static inline void kafka_set(rd_kafka_conf_t *conf, const char *name, const char *value) {
    char reason[256];

    if (rd_kafka_conf_set(conf, name, value, reason, sizeof reason) != RD_KAFKA_CONF_OK)
        errx(1, "%s", reason);
}

/* Takes over conf. */
static inline rd_kafka_t *kafka_open(rd_kafka_type_t type, rd_kafka_conf_t *conf, const char *brokers) {
    char reason[256];

    kafka_set(conf, "bootstrap.servers", brokers);
    kafka_set(conf, "log_level", "3");
    kafka_set(conf, "socket.nagle.disable", "true");
    rd_kafka_t *client = rd_kafka_new(type, conf, reason, sizeof reason);

    if (!client)
        errx(1, "%s", reason);
    return client;
}
