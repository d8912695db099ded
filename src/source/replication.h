/* replication.h: the connection that streams a slot. Once started, it waits for nothing. */
#pragma once

#include "pg/pgoutput.h"
#include "pg/slot.h"
#include "relay/open_outbox.h"

struct replication;

/* Takes the slot from another instance that still has it. */
struct replication *replication_start(struct open_outbox *outbox, const struct slot_standing *standing,
                                      struct error *error);
void replication_free(struct replication *replication);

/* With PG_DONE, `message` lasts until the next call. After PG_WAITING, wait for the descriptor. */
enum pg_progress replication_receive(struct replication *replication, struct pgoutput *message,
                                     struct error *error);
struct pollfd replication_pollfd(const struct replication *replication);

/* Tells the server that all before `confirmed` may go. Call it a few times a second, also while nothing is
 * read. Fails once the server has fallen silent. */
bool replication_confirm(struct replication *replication, uint64_t confirmed, struct error *error);
