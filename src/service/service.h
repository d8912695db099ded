/* service.h: the main thread. It starts, replaces and stops the relay, and answers systemd, outboxctl and
 * scrapers from one event loop that never waits on a server. */
#pragma once

#include "settings/settings.h"

/* Runs until SIGTERM or SIGINT, and returns the exit status. Call it before any thread starts. */
int service_run(const char *config_path);
