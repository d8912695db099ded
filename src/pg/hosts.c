/* The lists are taken from a connection: part of them may come from the environment or a service file. */
#include "pg/hosts.h"

#include "base/index.h"
#include "base/text.h"
#include "settings/conninfo.h"

#include <pthread.h>

struct order {
    char *name; /* the lists as the conninfo has them */
    struct hosts hosts;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct index orders;

void hosts_free(struct hosts *hosts) {
    free(hosts->host);
    free(hosts->hostaddr);
    free(hosts->port);
}

static char *name_of(const char *conninfo) {
    PQconninfoOption *options = PQconninfoParse(conninfo, NULL);
    char *name = must_format("%s %s %s %s %s", conninfo_option(options, "host"),
                             conninfo_option(options, "hostaddr"), conninfo_option(options, "port"),
                             conninfo_option(options, "service"), conninfo_option(options, "dbname"));

    PQconninfoFree(options);
    return name;
}

struct hosts hosts_in_turn(const char *conninfo) {
    AUTO(free) char *name = name_of(conninfo);
    struct hosts hosts = {0};

    pthread_mutex_lock(&lock);
    const struct order *order = index_find(&orders, name);
    if (order)
        hosts = (struct hosts){must_strdup(order->hosts.host), must_strdup(order->hosts.hostaddr),
                               must_strdup(order->hosts.port)};
    pthread_mutex_unlock(&lock);
    return hosts;
}

/* Moves the first item to the end. */
static void rotate(char **list) {
    const char *comma = strchr(*list, ',');
    char *rotated =
        comma ? must_format("%s,%.*s", comma + 1, (int)(comma - *list), *list) : must_strdup(*list);

    free(*list);
    *list = rotated;
}

static bool starts_with(const char *list, const char *item) {
    return slice_equal((struct slice){list, strcspn(list, ",")}, slice_of(item));
}

static bool leads(const struct hosts *hosts, const PGconn *conn) {
    return (starts_with(hosts->host, PQhost(conn)) || starts_with(hosts->hostaddr, PQhost(conn))) &&
           (starts_with(hosts->port, PQport(conn)) || starts_with(hosts->port, ""));
}

static void store(const char *conninfo, struct hosts hosts) {
    AUTO(free) char *name = name_of(conninfo);

    pthread_mutex_lock(&lock);
    struct order *order = index_find(&orders, name);
    if (!order) {
        order = must_calloc(1, sizeof *order);
        order->name = TAKE(name);
        index_add(&orders, order);
    }
    hosts_free(&order->hosts);
    order->hosts = hosts;
    pthread_mutex_unlock(&lock);
}

void hosts_remember(const char *conninfo, PGconn *conn) {
    PQconninfoOption *options = must(PQconninfo(conn));
    struct hosts hosts = {must_strdup(conninfo_option(options, "host")),
                          must_strdup(conninfo_option(options, "hostaddr")),
                          must_strdup(conninfo_option(options, "port"))};
    const char *list = conninfo_option(options, hosts.host[0] ? "host" : "hostaddr");
    bool rotated = false;

    for (; !leads(&hosts, conn) && (list = strchr(list, ',')); list++) {
        rotate(&hosts.host);
        rotate(&hosts.hostaddr);
        rotate(&hosts.port);
        rotated = true;
    }
    if (rotated)
        store(conninfo, hosts);
    else
        hosts_free(&hosts);
    PQconninfoFree(options);
}
