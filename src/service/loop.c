#include "service/loop.h"

#include "base/clock.h"
#include "base/log.h"

#include <string.h>
#include <unistd.h>

enum {
    ACCURACY_USEC = 1000
};

void loop_must(int result) {
    if (result >= 0)
        return;
    log_write(LOG_CRIT, NULL, "the event loop failed: %s", strerrordesc_np(-result));
    _exit(EXIT_FAILURE);
}

sd_event_source *loop_timer(sd_event *loop, sd_event_time_handler_t fire, void *context) {
    sd_event_source *timer = NULL;

    loop_must(sd_event_add_time(loop, &timer, CLOCK_MONOTONIC, UINT64_MAX, ACCURACY_USEC, fire, context));
    return timer;
}

void loop_arm(sd_event_source *timer, int64_t delay_ms) {
    loop_must(sd_event_source_set_time(timer, (uint64_t)(clock_usec() + delay_ms * 1000)));
    loop_must(sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT));
}
