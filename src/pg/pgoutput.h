/* pgoutput.h: decodes what a logical replication stream carries (protocol version 1, text values). Pure:
 * it allocates nothing, and reads no byte outside its input, into which its results point. */
#pragma once

#include "base/text.h"

#include <stdint.h>

enum pgoutput_kind {
    PGOUTPUT_KEEPALIVE,
    PGOUTPUT_BEGIN,
    PGOUTPUT_COMMIT,
    PGOUTPUT_RELATION,
    PGOUTPUT_INSERT,
    PGOUTPUT_MESSAGE,
    PGOUTPUT_OTHER, /* well-formed, and of no concern: types, origins, updates, deletes, truncations */
};

/* A list inside the input, which pgoutput_decode() has checked to its end. */
struct pgoutput_list {
    struct slice rest;
    size_t count;
};

struct pgoutput {
    enum pgoutput_kind kind;
    uint64_t lsn;      /* keepalive: how far the server has sent; begin: of the commit; commit: its end */
    int64_t sent_usec; /* by the server's clock, from 2000-01-01 */
    bool reply_wanted; /* keepalive */
    uint32_t xid;      /* begin */
    int64_t committed_usec;       /* begin; like sent_usec */
    uint32_t relation;            /* relation, insert */
    struct pgoutput_list columns; /* relation: for pgoutput_next_name(); insert: for pgoutput_next_value() */
    bool transactional;           /* message */
    struct slice prefix;
    struct slice content;
};

/* Takes one CopyData message. Returns false if it is malformed. */
bool pgoutput_decode(struct slice input, struct pgoutput *decoded);

/* Each may be called `count` times. An insert has no unchanged values, so one is NULL or text. */
struct slice pgoutput_next_name(struct pgoutput_list *columns);
struct slice pgoutput_next_value(struct pgoutput_list *columns);

/* Adds the bytes of a bytea printed as \x... to `out`. Returns false if it is not that. */
bool pgoutput_unhex(struct slice printed, struct text *out);

enum {
    PGOUTPUT_FEEDBACK_SIZE = 34
};

/* A standby status update that confirms `flushed`. */
void pgoutput_feedback(char message[static PGOUTPUT_FEEDBACK_SIZE], uint64_t received, uint64_t flushed,
                       bool reply_wanted);
