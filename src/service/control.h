/* control.h: the daemon's end of service/protocol.h. Only its own user and root are heard, and no client can
 * hold up the loop or another client. */
#pragma once

#include "base/error.h"

#include <systemd/sd-event.h>

struct control;

/* `asked` is called whenever a client asks for a reload. */
struct control *control_new(sd_event *loop, const char *config_path, void (*asked)(void *context),
                            void *context);

/* Tells waiting clients that the daemon is stopping, and removes the socket. */
void control_free(struct control *control);

/* Moves the socket to `path`; clients stay connected. On failure it logs a warning and keeps the old socket.
 */
void control_listen(struct control *control, const char *path);

/* A reload begins. It speaks for the clients that have asked so far: a later one may have changed the file
 * since, and waits for the next. */
void control_begin(struct control *control);

/* Gives those clients the verdict; `error` is NULL for success. */
void control_answer(struct control *control, const struct error *error);
