#include "service/control.h"

#include "base/log.h"
#include "service/loop.h"
#include "service/protocol.h"

#include <errno.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MOST_SILENT_CLIENTS = 64
};

enum client_state {
    CLIENT_SILENT,
    CLIENT_WAITING, /* for a reload to begin */
    CLIENT_SERVED,  /* by the one under way */
};

struct client {
    TAILQ_ENTRY(client) link;
    struct control *control;
    sd_event_source *source;
    enum client_state state;
};

struct control {
    sd_event *loop;
    char *config_path;
    void (*asked)(void *context);
    void *context;
    sd_event_source *by_config;
    sd_event_source *by_path; /* with `path` and `file`, or none of them */
    char *path;
    struct stat file;
    TAILQ_HEAD(, client) clients; /* newest first */
};

static sd_event_source *watch(struct control *control, int fd, uint32_t events, sd_event_io_handler_t handler,
                              void *context) {
    sd_event_source *source = NULL;

    loop_must(sd_event_add_io(control->loop, &source, fd, events, handler, context));
    loop_must(sd_event_source_set_io_fd_own(source, true));
    return source;
}

static void client_free(struct client *client) {
    TAILQ_REMOVE(&client->control->clients, client, link);
    sd_event_source_disable_unref(client->source);
    free(client);
}

/* The two messages always fit the socket's buffer; a client that has left needs neither. */
static void client_send(const struct client *client, const char *message) {
    (void)send(sd_event_source_get_io_fd(client->source), message, strlen(message), MSG_NOSIGNAL);
}

static void client_answer(struct client *client, const struct error *error) {
    AUTO(free) char *verdict = protocol_format_verdict(error);

    client_send(client, verdict);
    client_free(client);
}

static int on_request(sd_event_source *source, int fd, uint32_t events UNUSED, void *context) {
    struct client *client = context;
    char request[32] = {0};
    struct error error;

    if (recv(fd, request, sizeof request - 1, 0) <= 0) {
        client_free(client);
    } else if (strcmp(request, PROTOCOL_RELOAD) != 0) {
        error_set(&error, ERROR_SYSTEM, "outboxd " OUTBOXD_VERSION " does not know the request \"%s\"",
                  request);
        client_answer(client, &error);
    } else {
        loop_must(sd_event_source_set_enabled(source, SD_EVENT_OFF));
        client->state = CLIENT_WAITING;
        client->control->asked(client->control->context);
    }
    return 0;
}

static void drop_oldest_silent(struct control *control) {
    struct client *client = NULL;
    size_t silent = 0;

    TAILQ_FOREACH (client, &control->clients, link)
        if (client->state == CLIENT_SILENT && ++silent > MOST_SILENT_CLIENTS) {
            client_free(client);
            return;
        }
}

/* An abstract socket has no file mode to do this. */
static bool is_trusted(int fd) {
    struct ucred peer;

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
           (peer.uid == 0 || peer.uid == geteuid());
}

/* One at a time, so that the loop hears the clients between arrivals. */
static int on_arrival(sd_event_source *source UNUSED, int listener, uint32_t events UNUSED, void *context) {
    struct control *control = context;
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd < 0)
        return 0;
    if (!is_trusted(fd)) {
        close(fd);
        return 0;
    }
    struct client *client = must_malloc(sizeof *client);
    *client = (struct client){.control = control, .source = watch(control, fd, EPOLLIN, on_request, client)};
    TAILQ_INSERT_HEAD(&control->clients, client, link);
    client_send(client, control->config_path);
    drop_oldest_silent(control);
    return 0;
}

/* Fails with errno set. */
static sd_event_source *open_listener(struct control *control, const struct control_address *address) {
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return NULL;
    /* The file is born with the socket's mode. */
    if (fchmod(fd, S_IRUSR | S_IWUSR) == 0 &&
        bind(fd, (const struct sockaddr *)&address->socket, address->size) == 0 && listen(fd, SOMAXCONN) == 0)
        return watch(control, fd, EPOLLIN, on_arrival, control);
    int code = errno;
    close(fd);
    errno = code;
    return NULL;
}

static void remove_if_stale(const struct control_address *address) {
    struct stat file;

    if (lstat(address->socket.sun_path, &file) != 0 || !S_ISSOCK(file.st_mode))
        return;
    int fd = protocol_connect(address);
    if (fd >= 0)
        close(fd);
    else if (errno == ECONNREFUSED)
        unlink(address->socket.sun_path);
}

static bool is_our_socket(const struct control *control, const char *path) {
    struct stat file;

    return control->by_path && lstat(path, &file) == 0 && file.st_dev == control->file.st_dev &&
           file.st_ino == control->file.st_ino;
}

static void close_path(struct control *control) {
    if (is_our_socket(control, control->path))
        unlink(control->path);
    control->by_path = sd_event_source_disable_unref(control->by_path);
    free(TAKE(control->path));
}

static void warn_of(const char *path, int code) {
    struct error error;

    error_set(&error, ERROR_SYSTEM, "running without the control socket %s: %s", path,
              code == EADDRINUSE ? "another process or file has that path" : strerrordesc_np(code));
    error_hint(&error, "Set control_socket to an unused path in a folder that this user may write to.");
    log_error(LOG_WARNING, NULL, &error);
}

void control_listen(struct control *control, const char *path) {
    struct control_address address;
    sd_event_source *listener = NULL;

    /* Taken only if another instance runs on the same file, and that one answers then. */
    if (!control->by_config && protocol_config_address(control->config_path, &address))
        control->by_config = open_listener(control, &address);
    if (is_our_socket(control, path))
        return;
    if (protocol_socket_address(path, &address)) {
        remove_if_stale(&address);
        listener = open_listener(control, &address);
    }
    if (!listener) {
        warn_of(path, errno);
        return;
    }
    close_path(control);
    control->by_path = listener;
    control->path = must_strdup(path);
    lstat(path, &control->file);
}

void control_begin(struct control *control) {
    struct client *client = NULL;

    TAILQ_FOREACH (client, &control->clients, link)
        if (client->state == CLIENT_WAITING)
            client->state = CLIENT_SERVED;
}

static void answer_all(struct control *control, enum client_state state, const struct error *error) {
    for (struct client *client = TAILQ_FIRST(&control->clients), *next = NULL; client; client = next) {
        next = TAILQ_NEXT(client, link);
        if (client->state == state)
            client_answer(client, error);
    }
}

void control_answer(struct control *control, const struct error *error) {
    answer_all(control, CLIENT_SERVED, error);
}

struct control *control_new(sd_event *loop, const char *config_path, void (*asked)(void *context),
                            void *context) {
    struct control *control = must_malloc(sizeof *control);

    *control = (struct control){
        .loop = loop, .config_path = protocol_absolute_path(config_path), .asked = asked, .context = context};
    TAILQ_INIT(&control->clients);
    return control;
}

void control_free(struct control *control) {
    struct error error;

    if (!control)
        return;
    error_set(&error, ERROR_SYSTEM, "outboxd is stopping, and did not reload");
    error_hint(&error, "It reads the configuration when it next starts.");
    for (enum client_state state = CLIENT_SILENT; state <= CLIENT_SERVED; state++)
        answer_all(control, state, &error);
    close_path(control);
    sd_event_source_disable_unref(control->by_config);
    free(control->config_path);
    free(control);
}
