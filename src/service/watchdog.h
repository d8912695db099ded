/* watchdog.h: tells systemd that the daemon is alive, for as long as every thread is cycling. A thread that
 * waits on a dead server still cycles: an outage is not a hang. */
#pragma once

#include <stdbool.h>
#include <systemd/sd-event.h>

struct watchdog;

/* Also works with no systemd to tell. A stuck thread is raised as a fault. */
struct watchdog *watchdog_new(sd_event *loop);
void watchdog_free(struct watchdog *watchdog);

/* The name of a thread that is stuck, or NULL. */
const char *watchdog_stuck_thread(const struct watchdog *watchdog);
