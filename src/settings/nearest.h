/* nearest.h: which of the valid names a mistyped one most resembles. */
#pragma once

#include <stddef.h>

/* Starts as `{.wanted = ...}`. */
struct nearest {
    const char *wanted;
    const char *name; /* the best candidate so far, borrowed; NULL before the first */
    size_t distance;
};

void nearest_consider(struct nearest *nearest, const char *candidate);
