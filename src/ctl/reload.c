/* outboxctl reload: asks the daemon that runs on this config to read it again, and waits for its verdict. */
#include "base/clock.h"
#include "base/thread.h"
#include "ctl/command.h"
#include "ctl/output.h"
#include "service/protocol.h"

#include <errno.h>
#include <sys/stat.h>
#include <sysexits.h>
#include <unistd.h>

/* Enough for a reload under way and then ours, and less than systemd gives an ExecReload. */
enum {
    ANSWER_SECONDS = 60
};

/* False if the daemon hung up, and `error` is then left alone; or if it is silent. */
static bool receive(int fd, char message[static PROTOCOL_MESSAGE_BYTES], int64_t deadline_usec,
                    struct error *error) {
    struct pollfd ready = {.fd = fd, .events = POLLIN};

    while (!ready.revents)
        if (!thread_poll(&ready, 1, deadline_usec)) {
            error_set(error, ERROR_SYSTEM, "outboxd did not answer within %d s", ANSWER_SECONDS);
            return error_hint(error, "Look at: systemctl status outboxd");
        }
    ssize_t size = recv(fd, message, PROTOCOL_MESSAGE_BYTES - 1, 0);
    message[GREATER(size, 0)] = '\0';
    return size > 0;
}

static bool is_same_file(const char *ours, const char *theirs) {
    AUTO(free) char *absolute = protocol_absolute_path(ours);
    struct stat a;
    struct stat b;

    return strcmp(absolute, theirs) == 0 ||
           (stat(ours, &a) == 0 && stat(theirs, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino);
}

static void set_not_allowed(struct error *error) {
    error_set(error, ERROR_SYSTEM, "outboxd does not take requests from this user");
    error_hint(error, "Run it with sudo, or as the daemon's user.");
}

/* Returns the socket, or -1. If nobody listens there, `error` is left alone. */
static int greet(const struct control_address *address, const char *config_path, int64_t deadline_usec,
                 struct error *error) {
    char their_config[PROTOCOL_MESSAGE_BYTES];
    int fd = protocol_connect(address);

    if (fd < 0) {
        if (errno == EACCES)
            set_not_allowed(error);
        return -1;
    }
    set_not_allowed(error);
    if (receive(fd, their_config, deadline_usec, error)) {
        if (is_same_file(config_path, their_config))
            return fd;
        error_set(error, ERROR_SYSTEM, "the outboxd at the control socket runs on %s, not on %s",
                  their_config, config_path);
        error_hint(error, "Name its file with -c, and give each daemon a control_socket of its own.");
    }
    close(fd);
    return -1;
}

static int find_daemon(const char *config_path, int64_t deadline_usec, struct error *error) {
    AUTO(settings_free) struct settings *settings = settings_load(config_path, error);
    struct control_address address;
    int fd = -1;

    if (settings) {
        error_set(error, ERROR_SYSTEM, "outboxd is not running: nothing answers at %s",
                  settings->control_socket);
        error_hint(error, "Start it with: systemctl start outboxd");
        if (protocol_socket_address(settings->control_socket, &address))
            fd = greet(&address, config_path, deadline_usec, error);
    }
    if (fd < 0 && protocol_config_address(config_path, &address))
        fd = greet(&address, config_path, deadline_usec, error);
    return fd;
}

static bool reload(const char *config_path, struct error *error) {
    int64_t deadline_usec = clock_usec() + (int64_t)ANSWER_SECONDS * 1000000;
    int fd = find_daemon(config_path, deadline_usec, error);
    char verdict[PROTOCOL_MESSAGE_BYTES];

    if (fd < 0)
        return false;
    error_set(error, ERROR_SYSTEM, "outboxd ended before it gave a verdict");
    error_hint(error, "Look at: systemctl status outboxd");
    (void)send(fd, PROTOCOL_RELOAD, strlen(PROTOCOL_RELOAD), MSG_NOSIGNAL);
    bool answered = receive(fd, verdict, deadline_usec, error);
    close(fd);
    return answered && protocol_parse_verdict(verdict, error);
}

static int run(struct ctl *ctl) {
    struct error error;

    if (!reload(ctl->config_path, &error))
        return ctl_fail(&error, error.kind == ERROR_CONFIG ? EX_CONFIG : EXIT_FAULT);
    json_object *document = must(json_object_new_object());
    json_set_boolean(document, "ok", true);
    output_json(document);
    output_line("Reloaded %s.", ctl->config_path);
    return EXIT_GOOD;
}

/* A broken file is for the daemon to judge and to log, and the daemon may run as any user. */
const struct command reload_command = {
    .name = "reload",
    .summary = "make the daemon read the config again, and report its verdict",
    .keeps_user = true,
    .no_settings = true,
    .run = run,
};
