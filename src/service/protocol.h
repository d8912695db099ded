/* protocol.h: how outboxctl finds the daemon, and what they say. Each line is one SOCK_SEQPACKET message:
 *
 *     daemon:    the absolute path of its config, so that a client can tell that it has the wrong daemon
 *     outboxctl: "reload"
 *     daemon:    "ok", or an error as "KIND\nMESSAGE\nHINT"
 *
 * The config names the control socket, but the file on disk may be broken or name a new one. So the daemon
 * also answers on an abstract socket whose name follows from where the config is, whatever it says. */
#pragma once

#include "base/error.h"

#include <limits.h>
#include <sys/socket.h>
#include <sys/un.h>

#define PROTOCOL_RELOAD "reload"

enum {
    PROTOCOL_MESSAGE_BYTES = PATH_MAX
};

struct control_address {
    struct sockaddr_un socket;
    socklen_t size;
};

/* Both fail with errno set. */
bool protocol_socket_address(const char *socket_path, struct control_address *address);
bool protocol_config_address(const char *config_path, struct control_address *address);

/* A connected socket that never blocks, or -1 with errno set. */
int protocol_connect(const struct control_address *address);

/* Symbolic links stay as they are: they may point elsewhere by the next reload. */
char *protocol_absolute_path(const char *path);

/* `error` is NULL for success. */
char *protocol_format_verdict(const struct error *error);
bool protocol_parse_verdict(char *verdict, struct error *error);
