/* health.h: whether anything needs an operator: a hold, a lasting fault, or an event that has waited too
 * long. */
#pragma once

#include "base/text.h"
#include "service/overview.h"

/* `outboxctl status` judges by the same limits. */
enum {
    OVERDUE_EVENT_MS = 60 * 1000
};

/* Whether a fault has lasted, or is one that no retry mends. `kind` is as error_kind_name() gives it. */
bool health_fault_lasts(const char *kind, int64_t age_ms);

/* True if all is well. Otherwise it adds one line for each thing that is not. */
bool health_judge(const struct overview *overview, struct text *reasons);
