/* http.h: a read-only web server inside the event loop. A slow or silent client holds up nothing. */
#pragma once

#include "base/error.h"
#include "base/text.h"

#include <sys/socket.h>
#include <systemd/sd-event.h>

/* Zeroed, it means "do not listen". */
struct http_address {
    struct sockaddr_storage socket;
    socklen_t size;
    char text[300];
};

/* `listen` is "host:port", "[host]:port" or NULL. May block on a name lookup. */
bool http_resolve(const char *listen, struct http_address *address, struct error *error);

/* Adds the body of the page at `path`, and returns its HTTP status. */
typedef unsigned http_page(const char *path, struct text *body, void *context);

struct http;

struct http *http_new(sd_event *loop, http_page *page, void *context);
void http_free(struct http *http);

/* Moves to `address`, or fails and stays where it was. */
bool http_listen(struct http *http, const struct http_address *address, struct error *error);
