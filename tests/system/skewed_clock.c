/* Preloaded into outboxd: the time of day is wrong by SKEW_S seconds. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <threads.h>
#include <time.h>
#include <unistd.h>

static long skew_s;

__attribute__((constructor)) static void read_skew(void) {
    skew_s = atol(getenv("SKEW_S"));
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int status = (int)syscall(SYS_clock_gettime, clock, now);

    now->tv_sec += clock == CLOCK_REALTIME ? skew_s : 0;
    return status;
}

int timespec_get(struct timespec *now, int base) {
    clock_gettime(CLOCK_REALTIME, now);
    return base;
}

int gettimeofday(struct timeval *restrict now, void *restrict zone) {
    int status = (int)syscall(SYS_gettimeofday, now, zone);

    now->tv_sec += skew_s;
    return status;
}

time_t time(time_t *copy) {
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return copy ? *copy = now.tv_sec : now.tv_sec;
}

/* The kernel waits by the true time. */
int cnd_timedwait(cnd_t *restrict condition, mtx_t *restrict mutex, const struct timespec *restrict until) {
    __typeof__(&cnd_timedwait) real = dlsym(RTLD_NEXT, "cnd_timedwait");

    return real(condition, mutex, &(struct timespec){until->tv_sec - skew_s, until->tv_nsec});
}
