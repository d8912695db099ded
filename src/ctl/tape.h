/* tape.h: selected events on disk, so that memory stays bounded and no snapshot waits on Kafka. A tape is
 * recorded, rewound, and played once. */
#pragma once

#include "base/spool.h"
#include "ctl/selection.h"
#include "relay/renderer.h"

struct tape;

/* Both must outlive it. */
struct tape *tape_new(const struct history *history, struct renderer *renderer, struct error *error);
void tape_free(struct tape *tape);
DEFINE_AUTO(struct tape *, tape_free)

/* The event of a row of selection.h. Here and below, `hold` is its aggregate's key, `row_seq` its rank, and
 * `queue_seq` its seq in outboxd.skipped or 0. The caller frees. */
struct event *tape_preview(struct tape *tape, const PGresult *selected);

bool tape_record(struct tape *tape, const PGresult *selected, struct error *error);

/* Forgets what has been recorded since the last tape_keep(). Only what is kept is played. */
void tape_keep(struct tape *tape);
void tape_undo(struct tape *tape);

int64_t tape_length(const struct tape *tape);
bool tape_rewind(struct tape *tape, struct error *error);

/* Gives NULL at the end. */
bool tape_play(struct tape *tape, struct event **event, struct error *error);
