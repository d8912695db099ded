/* secret.h: a password or token that lives outside the config, and is fetched anew each time. */
#pragma once

#include "base/error.h"

/* At most one is set. */
struct secret {
    char *file;
    char **command; /* argv, NULL-terminated */
    char *fetched;  /* outboxctl only: what the file held, if it was read before giving up root */
};

static inline bool secret_is_set(const struct secret *secret) {
    return secret->file || secret->command;
}

/* Reads the file or runs the command, with no shell and a deadline; waits through thread_poll().
 * Fails with ERROR_SECRET, and never repeats what it read. */
char *secret_fetch(const struct secret *secret, struct error *error);

/* Wipes and frees what secret_fetch() returned. */
void secret_forget(char *value);
DEFINE_AUTO(char *, secret_forget)
