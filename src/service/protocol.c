#include "service/protocol.h"

#include <errno.h>
#include <libgen.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char accepted[] = "ok";

bool protocol_socket_address(const char *socket_path, struct control_address *address) {
    size_t length = strlen(socket_path);

    *address = (struct control_address){.socket.sun_family = AF_UNIX, .size = sizeof address->socket};
    if (length >= sizeof address->socket.sun_path) {
        errno = ENAMETOOLONG;
        return false;
    }
    memcpy(address->socket.sun_path, socket_path, length);
    return true;
}

/* An editor replaces the file, but not its folder. */
bool protocol_config_address(const char *config_path, struct control_address *address) {
    AUTO(free) char *copy = must_strdup(config_path);
    const char *slash = strrchr(config_path, '/');
    char *name = address->socket.sun_path + 1;
    struct stat folder;

    *address = (struct control_address){.socket.sun_family = AF_UNIX};
    if (stat(dirname(copy), &folder) != 0)
        return false;
    (void)snprintf(name, sizeof address->socket.sun_path - 1, "outboxd/%jx/%jx/%.64s",
                   (uintmax_t)folder.st_dev, (uintmax_t)folder.st_ino, slash ? slash + 1 : config_path);
    address->size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name));
    return true;
}

int protocol_connect(const struct control_address *address) {
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || connect(fd, (const struct sockaddr *)&address->socket, address->size) == 0)
        return fd;
    int code = errno;
    close(fd);
    errno = code;
    return -1;
}

char *protocol_absolute_path(const char *path) {
    AUTO(free) char *folder = path[0] == '/' ? NULL : getcwd(NULL, 0);

    return folder ? must_format("%s/%s", folder, path) : must_strdup(path);
}

char *protocol_format_verdict(const struct error *error) {
    if (!error)
        return must_strdup(accepted);
    return must_format("%s\n%s\n%s", error_kind_name(error->kind), error->message, error->hint);
}

bool protocol_parse_verdict(char *verdict, struct error *error) {
    if (strcmp(verdict, accepted) == 0)
        return true;
    bool bad_config = strcmp(strsep(&verdict, "\n"), error_kind_name(ERROR_CONFIG)) == 0;
    const char *message = strsep(&verdict, "\n");

    error_set(error, bad_config ? ERROR_CONFIG : ERROR_SYSTEM, "%s",
              message ? message : "outboxd's answer makes no sense");
    return error_hint(error, "%s", verdict ? verdict : "");
}
