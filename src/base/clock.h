/* clock.h: this host's monotonic time. It is never compared with another host's. */
#pragma once

#include <stdint.h>
#include <time.h>

#define NEVER INT64_MAX

static inline int64_t clock_usec(void) {
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static inline int64_t clock_ms(void) {
    return clock_usec() / 1000;
}

/* When to do a chore again that has just ended, so that it takes at most a hundredth of the time. */
static inline int64_t clock_after_rest_ms(int64_t began_usec, int64_t least_rest_ms) {
    int64_t now_usec = clock_usec();
    int64_t rest_ms = (now_usec - began_usec) / 10;

    return now_usec / 1000 + (rest_ms > least_rest_ms ? rest_ms : least_rest_ms);
}
