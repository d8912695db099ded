/* anchor.h: the table's row of outboxd.streams, which says where the stream goes on, and what it leaves to
 * the table. */
#pragma once

#include "pg/slot.h"
#include "relay/open_outbox.h"

/* Starts zeroed. */
struct anchor {
    struct slot_names names;
    struct slot_standing standing; /* as last reviewed */
    bool catches_up;               /* the next three are valid only if so */
    int64_t catch_up_to;
    struct snapshot covered;
    uint64_t covered_until;
    bool was_at_rest;
    uint64_t stored; /* the position; the slot may be told of no later one */
    bool row_missed; /* to be stored: the table cannot tell */
};

void anchor_free(struct anchor *anchor);

/* Makes the slot ready to stream. A lost one is made anew where the table has what it held. */
bool anchor_open(struct open_outbox *outbox, struct anchor *anchor, struct error *error);

/* Fails if the stream can no longer be trusted to bring every insert. */
bool anchor_review(struct open_outbox *outbox, struct anchor *anchor, struct error *error);

/* Waits for the disk, which takes every earlier mark and queued event along. A position that the
 * record has overtaken is dropped. */
bool anchor_store(struct open_outbox *outbox, struct anchor *anchor, uint64_t position, bool at_rest,
                  struct error *error);

/* For polling. Fails if that would miss events; else notes that the slot has events that will be published.
 */
bool anchor_leave_stream(struct open_outbox *outbox, struct error *error);
