/* horizon.h: up to which number no more rows can appear in the outbox. It rests on evidence, never on a
 * clock: a writer holds a lock on the sequence from drawing a number until it ends. Sends nothing itself. */
#pragma once

#include "pg/conn.h"
#include "pg/snapshot.h"

struct horizon;

/* What the scan knows after a read. */
struct progress {
    int64_t highest_seen;
    int64_t lowest_unseen;
    size_t gaps;
};

struct horizon *horizon_new(uint32_t sequence_oid);
void horizon_free(struct horizon *horizon);

/* A read that starts now sees every row up to this number that will ever commit, unless
 * horizon_writer_ended() then says otherwise. */
int64_t horizon_decided(const struct horizon *horizon);

/* A look at the locks goes after a read, and before its guard. */
bool horizon_wants_look(const struct horizon *horizon, size_t gaps, int64_t now_ms);
struct pg_statement horizon_statement(const struct horizon *horizon);
void horizon_take_look(struct horizon *horizon, const PGresult *look, const struct progress *progress,
                       int64_t now_ms);

/* Ask after every read, with its guard's snapshot. If true, a long transaction that the horizon had passed is
 * over: drop the read, and look at every number from `*from` on again. */
bool horizon_writer_ended(struct horizon *horizon, const struct snapshot *snapshot, int64_t *from);

/* Whether it has passed a writer that has not ended. */
bool horizon_has_passed_writer(const struct horizon *horizon);

/* For when the numbers may have started again. */
void horizon_forget(struct horizon *horizon);
