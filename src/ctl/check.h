/* check.h: the findings of `outboxctl check`, and its parts. A part changes nothing, and goes on after a
 * fault wherever that can still tell something. */
#pragma once

#include "ctl/command.h"
#include "pg/table.h"

struct check {
    json_object *findings;
    size_t faults;
};

/* `subject` is one lower-case word. A warning leaves the exit status alone. */
void check_pass(struct check *check, const char *subject, const char *format, ...) PRINTF_LIKE(3);
void check_warn(struct check *check, const char *subject, const struct error *error);
void check_fail(struct check *check, const char *subject, const struct error *error);

/* Fails if root could read a password file for us that the service cannot. */
void check_password_file(struct check *check, const struct secret *secret);

/* Names of topics, each once. Starts zeroed. */
struct topics {
    char **names;
    size_t count;
};

void topics_add(struct topics *topics, const char *name);
void topics_free_at(struct topics *topics);

/* check_table.c: returns the table if it is ready to be relayed. */
struct table *check_table(struct check *check, struct pg_conn *conn,
                          const struct database_settings *database);

/* check_stream.c: the server's settings, the publication and the slot; or, with polling, what is left of
 * them. `table` is NULL if it is not ready. */
void check_stream(struct check *check, struct pg_conn *conn, const struct database_settings *database,
                  const struct table *table);

/* check_routes.c: adds the topics that the routes spell out, and those of a sample of pending events.
 * `table` is NULL if there is none to take a sample of. */
void check_routes(struct check *check, struct pg_conn *conn, const struct database_settings *database,
                  const struct table *table, struct topics *topics);

/* check_kafka.c: one connection, or one failure to connect, serves all databases. */
struct kafka_checker;
struct kafka_checker *kafka_checker_new(const struct kafka_settings *settings);
void kafka_checker_free(struct kafka_checker *checker);
void check_cluster(struct check *check, struct kafka_checker *checker, const struct topics *topics);
