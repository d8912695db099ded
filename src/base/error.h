/* error.h: what failed and what to do about it. Errors travel up, and are logged once by the layer that
 * chooses between retrying and stopping. They hold no payloads and no secrets. */
#pragma once

#include "base/memory.h"

#include <stdbool.h>

/* Each kind has a message id, and an entry in the journal catalog. */
enum error_kind {
    ERROR_NONE,
    ERROR_CONFIG,
    ERROR_SECRET,              /* password_file or password_command gave nothing */
    ERROR_DATABASE_CONNECTION, /* unreachable, silent, read-only, or refused the login */
    ERROR_DATABASE_QUERY,
    ERROR_NEEDS_INIT,
    ERROR_TABLE, /* its shape cannot work with the config */
    ERROR_KAFKA_CONNECTION,
    ERROR_KAFKA_LOGIN,
    ERROR_TOPIC_UNAVAILABLE,
    ERROR_EVENT_HELD,
    ERROR_SLOT,      /* the slot or the publication is unusable for now */
    ERROR_SLOT_LOST, /* and events may have gone with it */
    ERROR_SLOT_UNUSED,
    ERROR_SYSTEM, /* a socket, a file or a thread of this host */
    ERROR_KIND_COUNT,
};

struct error {
    enum error_kind kind;
    char sqlstate[6]; /* empty unless PostgreSQL gave one */
    char message[768];
    char hint[512]; /* whole sentences; may be empty */
};

/* Replaces the whole error; its own fields may be arguments. The text is made printable, so that
 * users' names and values are safe to pass. Returns false, for `return error_set(...)`. */
bool error_set(struct error *error, enum error_kind kind, const char *format, ...) PRINTF_LIKE(3);

/* Both return false too. */
bool error_hint(struct error *error, const char *format, ...) PRINTF_LIKE(2);
bool error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2); /* "PREFIX: message" */

/* A fixed lower-case word, for metric labels and JSON. */
const char *error_kind_name(enum error_kind kind);

/* 32 hex digits, or NULL for ERROR_NONE. */
const char *error_kind_message_id(enum error_kind kind);
