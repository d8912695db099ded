#include "record/record.h"

const char *cause_name(enum cause cause) {
    static const char *const names[] = {
        [CAUSE_NONE] = "none",
        [CAUSE_NO_ROUTE] = "no route",
        [CAUSE_INVALID_TOPIC] = "invalid topic",
        [CAUSE_MALFORMED] = "malformed",
        [CAUSE_TOO_LARGE] = "too large",
        [CAUSE_REJECTED] = "rejected",
        [CAUSE_MISSING_TOPIC] = "missing topic",
        [CAUSE_FORBIDDEN_TOPIC] = "forbidden topic",
        [CAUSE_UNAVAILABLE] = "unavailable",
    };

    return names[cause];
}
