/* log.h: one line a message, to the journal with fields when stderr is the journal, else to stderr.
 * Any thread may call it. Every message is made printable. */
#pragma once

#include "base/error.h"

#include <syslog.h>

/* What a message is about; any field may be NULL. The database's name also starts the line. */
struct log_about {
    const char *database;
    const char *topic;
    const char *event_id;
};

#define ABOUT(...) (&(struct log_about){__VA_ARGS__})

/* Call once, before any thread starts. Messages less urgent than `priority` are dropped. */
void log_open(const char *program, int priority);

/* `priority` is one of syslog's; `about` may be NULL. */
void log_write(int priority, const struct log_about *about, const char *format, ...) PRINTF_LIKE(3);

/* The message and the hint, under the message id of the error's kind. */
void log_error(int priority, const struct log_about *about, const struct error *error);
