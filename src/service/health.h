/* health.h: whether anything needs an operator: a hold, a lasting fault, or an event that has waited too
 * long. */
#pragma once

#include "base/text.h"
#include "service/overview.h"

/* `outboxctl status` judges by the same limits. */
enum {
    LASTING_FAULT_MS = 10 * 1000,
    OVERDUE_EVENT_MS = 60 * 1000,
};

/* True if all is well. Otherwise it adds one line for each thing that is not. */
bool health_judge(const struct overview *overview, struct text *reasons);
