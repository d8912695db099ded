/* loop.h: the few uses of sd-event that the main thread shares. */
#pragma once

#include <stdint.h>
#include <systemd/sd-event.h>

/* Takes the result of an sd-event call. These fail only when memory or descriptors run out, which ends the
 * process. */
void loop_must(int result);

/* A timer that is off until it is armed, and then fires once. */
sd_event_source *loop_timer(sd_event *loop, sd_event_time_handler_t fire, void *context);
void loop_arm(sd_event_source *timer, int64_t delay_ms);
