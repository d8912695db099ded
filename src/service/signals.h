/* signals.h: what signals do to the daemon. */
#pragma once

#include <systemd/sd-event.h>

/* Ignores SIGPIPE. SIGHUP calls `reload` from the loop, and SIGTERM or SIGINT calls `stop`, once. The process
 * exits with 0 within 5 s of that signal, even if the loop is stuck, as on a log pipe that nobody reads. */
void signals_catch(sd_event *loop, sd_event_signal_handler_t reload, sd_event_io_handler_t stop,
                   void *context);
