/* fault.h: trouble that lasts. A fault is logged when it starts, at long intervals, and when it ends; in
 * between it is listed for the status line, the metrics and `outboxctl status`. Locks itself. */
#pragma once

#include "base/log.h"

#include <stdint.h>

struct fault;

/* `database` is copied; NULL means that the fault concerns all of them. */
struct fault *fault_new(const char *database);
void fault_free(struct fault *fault);

/* Call as often as the trouble is seen. `about` adds a topic or an event id, and may be NULL. */
void fault_raise(struct fault *fault, const struct error *error, const struct log_about *about);

/* Logs `recovery` if the fault was raised. */
void fault_clear(struct fault *fault, const char *recovery);

struct fault_report {
    const char *database; /* or NULL */
    const struct error *error;
    int64_t age_ms;
};

/* Visits every raised fault of the process, oldest first. `visit` must not call into this module. */
void faults_visit(void (*visit)(const struct fault_report *report, void *context), void *context);
