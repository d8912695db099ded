#include "service/watchdog.h"

#include "base/clock.h"
#include "base/fault.h"
#include "base/thread.h"
#include "service/loop.h"

#include <systemd/sd-daemon.h>

/* Threads beat every 0.3 s; the rest is room for a loaded machine. */
enum {
    USUAL_PATIENCE_MS = 10000,
    LEAST_PATIENCE_MS = 2000,
    USUAL_PERIOD_MS = 1000,
};

struct watchdog {
    sd_event_source *timer;
    struct fault *fault;
    bool watched;
    int64_t period_ms;
    int64_t patience_ms;
    int64_t checked_ms;
    int64_t awake_since_ms;
    bool stuck;
    char thread[64];
};

static bool find_stuck(struct watchdog *watchdog) {
    int64_t now_ms = clock_ms();

    /* If this thread was held up too, the whole process was suspended, and the others get their time anew. */
    if (now_ms - watchdog->checked_ms > watchdog->patience_ms / 2)
        watchdog->awake_since_ms = now_ms;
    watchdog->checked_ms = now_ms;
    if (!watchdog->stuck && now_ms - watchdog->awake_since_ms < watchdog->patience_ms)
        return false;
    return threads_find_stuck(watchdog->patience_ms, watchdog->thread);
}

static int on_timer(sd_event_source *timer, uint64_t usec UNUSED, void *context) {
    struct watchdog *watchdog = context;
    struct error error;

    watchdog->stuck = find_stuck(watchdog);
    if (watchdog->stuck) {
        error_set(&error, ERROR_SYSTEM, "thread \"%s\" is stuck", watchdog->thread);
        error_hint(&error, "%s",
                   watchdog->watched ? "systemd restarts outboxd if this lasts; no event is lost."
                                     : "Restart outboxd if this lasts; no event is lost.");
        fault_raise(watchdog->fault, &error, NULL);
    } else {
        fault_clear(watchdog->fault, "every thread is running again");
        if (watchdog->watched)
            sd_notify(false, "WATCHDOG=1");
    }
    loop_arm(timer, watchdog->period_ms);
    return 0;
}

struct watchdog *watchdog_new(sd_event *loop) {
    struct watchdog *watchdog = must_malloc(sizeof *watchdog);
    uint64_t timeout_usec = 0;

    *watchdog = (struct watchdog){
        .timer = loop_timer(loop, on_timer, watchdog),
        .fault = fault_new(NULL),
        .watched = sd_watchdog_enabled(false, &timeout_usec) > 0,
        .period_ms = USUAL_PERIOD_MS,
        .patience_ms = USUAL_PATIENCE_MS,
    };
    if (watchdog->watched) {
        int64_t timeout_ms = (int64_t)(timeout_usec / 1000);
        watchdog->period_ms = LESSER(USUAL_PERIOD_MS, timeout_ms / 8 + 1);
        watchdog->patience_ms = GREATER(LEAST_PATIENCE_MS, timeout_ms / 3);
    }
    loop_arm(watchdog->timer, 0);
    return watchdog;
}

void watchdog_free(struct watchdog *watchdog) {
    if (!watchdog)
        return;
    sd_event_source_disable_unref(watchdog->timer);
    fault_free(watchdog->fault);
    free(watchdog);
}

const char *watchdog_stuck_thread(const struct watchdog *watchdog) {
    return watchdog->stuck ? watchdog->thread : NULL;
}
