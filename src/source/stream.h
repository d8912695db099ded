/* stream.h: the outbox's inserts and logical messages as events, in commit order, and the position up to
 * which the server may forget them. */
#pragma once

#include "source/source.h"

struct stream;

struct stream *stream_open(struct open_outbox *outbox, struct error *error);
void stream_free(struct stream *stream);

/* Whether pending rows up to `*last` are older than the stream. */
bool stream_catches_up(const struct stream *stream, int64_t *last);

/* Tells it of each of those rows that is read: it may be of a transaction that was open, and is streamed. */
void stream_note_caught_up(struct stream *stream, const struct event *event);

/* Adds what has arrived to `events`, up to a chunk, each entered into the flow. With `to_commit` it stops at
 * the end of a transaction. Call it again when stream_wake() says. */
bool stream_read(struct stream *stream, bool to_commit, struct events *events, struct error *error);
struct wake stream_wake(const struct stream *stream);

/* Ends those of the events read that the config's `pending` leaves out. None may go on before this has
 * worked. */
bool stream_sift(struct stream *stream, struct events *events, struct error *error);

bool stream_is_in_transaction(const struct stream *stream);

/* Notes that an event has turned up that the table could not give again. */
void stream_doubt_table(struct stream *stream);

/* Stores and confirms the position, and reviews the slot, each when it is due. Call it a few times a second.
 */
bool stream_tend(struct stream *stream, struct error *error);

/* Stores the position for the last time. */
bool stream_finish(struct stream *stream, struct error *error);

int64_t stream_lag_bytes(const struct stream *stream);

/* The highest place in the outbox that it has brought, or INT64_MIN. */
int64_t stream_highest_row_seq(const struct stream *stream);
