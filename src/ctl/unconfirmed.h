/* unconfirmed.h: the events that another program's slot has not confirmed, and whether Kafka has them anyway.
 * Debezium confirms a transaction only along with a later one, so on a quiet outbox its slot alone never
 * shows that it is done. */
#pragma once

#include "base/index.h"
#include "pg/table.h"

/* Starts zeroed. */
struct unconfirmed {
    struct index events;
    struct index topics;
    size_t unseen;
    bool misplaced; /* Kafka has one under another key or partition than outboxd would give it */
};

/* Reads a copy of the slot up to `end_lsn`, which takes REPLICATION and one free slot. Fails if the events
 * are too many, or if one has no record. */
bool unconfirmed_read(struct unconfirmed *unconfirmed, struct pg_conn *conn,
                      const struct database_settings *database, const struct table *table, const char *slot,
                      const char *end_lsn, struct error *error);

/* Lowers `unseen` by those that Kafka has from someone other than outboxd. Fails if one is misplaced. */
bool unconfirmed_seek(struct unconfirmed *unconfirmed, const struct kafka_settings *kafka,
                      struct error *error);

void unconfirmed_free(struct unconfirmed *unconfirmed);
#define unconfirmed_free_at unconfirmed_free
