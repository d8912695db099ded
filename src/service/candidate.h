/* candidate.h: a config on its way in. It is read on another thread, since a file system or a name lookup can
 * block for ever. */
#pragma once

#include "service/http.h"
#include "settings/settings.h"

struct config {
    struct settings *settings; /* NULL if it cannot be used, and then `error` says why */
    struct http_address metrics;
    struct error error;
};

struct candidate;

/* A start can wait for a password file to appear. A config that `replaces` a running one is refused without.
 */
struct candidate *candidate_read(const char *path, bool replaces);

/* NULL until the reading has ended, which takes at most 10 s. The caller may take the settings. */
struct config *candidate_config(struct candidate *candidate);

/* Takes at most 0.3 s, and no time once the reading has ended. */
void candidate_free(struct candidate *candidate);
