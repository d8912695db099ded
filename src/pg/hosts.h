/* hosts.h: of a conninfo's several hosts, the one that answered last is tried first. libpq always starts at
 * the top, so after a failover every connection would wait out the host that has vanished. Any thread. */
#pragma once

#include <libpq-fe.h>

/* libpq's options of these names, to follow the conninfo. All are NULL while its own order stands. */
struct hosts {
    char *host;
    char *hostaddr;
    char *port;
};

struct hosts hosts_in_turn(const char *conninfo);
void hosts_free(struct hosts *hosts);

/* Call with each new connection. */
void hosts_remember(const char *conninfo, PGconn *conn);
