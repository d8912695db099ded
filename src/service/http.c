#include "service/http.h"

#include "base/log.h"
#include "service/loop.h"

#include <errno.h>
#include <microhttpd.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

enum {
    MOST_CONNECTIONS = 256,
    IDLE_SECONDS = 10,
};

struct http {
    sd_event *loop;
    http_page *page;
    void *context;
    sd_event_source *timer;
    struct http_address address; /* these three are set together, while listening */
    struct MHD_Daemon *server;
    sd_event_source *traffic;
};

bool http_resolve(const char *listen, struct http_address *address, struct error *error) {
    const struct addrinfo wanted = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;

    *address = (struct http_address){0};
    if (!listen)
        return true;
    const char *colon = strrchr(listen, ':');
    int brackets = listen[0] == '[';
    AUTO(free) char *host = must_format("%.*s", (int)(colon - listen) - 2 * brackets, listen + brackets);
    int code = getaddrinfo(host[0] ? host : NULL, colon + 1, &wanted, &found);
    if (code != 0) {
        error_set(error, ERROR_SYSTEM, "could not look up \"%s\" for the metrics: %s", host,
                  gai_strerror(code));
        return error_hint(error, "Set metrics.listen to an address of this host.");
    }

    /* Of a name's addresses, IPv4 is the one that every scraper tries and every host has. */
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    memcpy(&address->socket, chosen->ai_addr, chosen->ai_addrlen);
    address->size = chosen->ai_addrlen;
    (void)snprintf(address->text, sizeof address->text, "%s", listen);
    freeaddrinfo(found);
    return true;
}

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, struct text *body) {
    size_t size = body->size;
    struct MHD_Response *response =
        must(MHD_create_response_from_buffer(size, text_take(body), MHD_RESPMEM_MUST_FREE));

    /* The version is Prometheus's text format; to anyone else it is plain text. */
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version UNUSED, const char *upload UNUSED,
                                  size_t *upload_size, void **seen) {
    struct http *http = context;
    AUTO(text_free) struct text body = {0};

    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
        text_add(&body, "only GET and HEAD are served\n");
        return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, &body);
    }
    /* An answer before the whole request is in would close the connection. */
    if (!*seen || *upload_size > 0) {
        *seen = http;
        *upload_size = 0;
        return MHD_YES;
    }
    return respond(connection, http->page(path, &body, http->context), &body);
}

static int serve(struct http *http) {
    MHD_UNSIGNED_LONG_LONG wait_ms = 0;

    if (!http->server)
        return 0;
    MHD_run(http->server);
    if (MHD_get_timeout(http->server, &wait_ms) == MHD_YES)
        loop_arm(http->timer, (int64_t)wait_ms);
    return 0;
}

static int on_traffic(sd_event_source *source UNUSED, int fd UNUSED, uint32_t events UNUSED, void *context) {
    return serve(context);
}

static int on_timer(sd_event_source *source UNUSED, uint64_t usec UNUSED, void *context) {
    return serve(context);
}

static void stop(struct http *http) {
    http->traffic = sd_event_source_disable_unref(http->traffic);
    if (http->server)
        MHD_stop_daemon(TAKE(http->server));
    http->address = (struct http_address){0};
}

/* Returns the socket, or a negative errno. */
static int open_listener(const struct http_address *address) {
    int fd = socket(address->socket.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(fd, (const struct sockaddr *)&address->socket, address->size) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    int code = errno;
    close(fd);
    return -code;
}

/* Replaces the running server, if it succeeds. Returns 0 or an errno. */
static int start(struct http *http, const struct http_address *address) {
    int fd = open_listener(address);

    if (fd < 0)
        return -fd;
    stop(http);
    http->address = *address;
    http->server =
        must(MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, on_request, http, MHD_OPTION_LISTEN_SOCKET, fd,
                              MHD_OPTION_CONNECTION_LIMIT, (unsigned)MOST_CONNECTIONS,
                              MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_END));
    int traffic = MHD_get_daemon_info(http->server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    loop_must(sd_event_add_io(http->loop, &http->traffic, traffic, EPOLLIN, on_traffic, http));
    return 0;
}

/* It is in the same place for both families. */
static in_port_t port_of(const struct http_address *address) {
    return ((const struct sockaddr_in *)&address->socket)->sin_port;
}

static bool report(const struct http_address *address, int code, struct error *error) {
    error_set(error, ERROR_SYSTEM, "could not serve the metrics on %s: %s", address->text,
              strerrordesc_np(code));
    return error_hint(error, "Set metrics.listen to an address of this host, with a free port above 1023.");
}

bool http_listen(struct http *http, const struct http_address *address, struct error *error) {
    const struct http_address old = http->address;

    if (address->size == 0)
        stop(http);
    if (address->size == http->address.size &&
        memcmp(&address->socket, &http->address.socket, address->size) == 0)
        return true;

    int code = start(http, address);
    /* Between one address and all of them, it is our own socket that is in the way. */
    if (code == EADDRINUSE && port_of(address) == port_of(&old)) {
        stop(http);
        code = start(http, address);
        int lost = code == 0 ? 0 : start(http, &old);
        if (lost != 0)
            return report(&old, lost, error);
    }
    if (code != 0)
        return report(address, code, error);
    log_write(LOG_INFO, NULL, "serving /metrics, /healthz and /livez on %s", address->text);
    return true;
}

struct http *http_new(sd_event *loop, http_page *page, void *context) {
    struct http *http = must_malloc(sizeof *http);

    *http = (struct http){
        .loop = loop, .page = page, .context = context, .timer = loop_timer(loop, on_timer, http)};
    return http;
}

void http_free(struct http *http) {
    if (!http)
        return;
    stop(http);
    sd_event_source_disable_unref(http->timer);
    free(http);
}
