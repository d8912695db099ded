#include "ctl/user.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#define CREDENTIALS "/run/credentials/"

static bool stands_for_service(void) {
    return geteuid() == 0 && getpwnam(SERVICE_USER);
}

char *user_of_relay(void) {
    const struct passwd *user = stands_for_service() ? getpwnam(SERVICE_USER) : getpwuid(geteuid());

    return user ? must_strdup(user->pw_name) : NULL;
}

bool user_is_given_file(const char *name) {
    return name[0] != '/' || strncmp(name, CREDENTIALS, strlen(CREDENTIALS)) == 0;
}

static void each_secret(struct ctl *ctl, void (*visit)(struct secret *secret)) {
    if (!ctl->settings)
        return;
    visit(&ctl->settings->kafka.password);
    for (size_t i = 0; i < ctl->settings->database_count; i++)
        visit(&ctl->settings->databases[i].password);
}

/* A credential is in the service's folder while it runs, and otherwise where systemd looks for it. A failure
 * is left for whoever needs the password. */
static void fetch_early(struct secret *secret) {
    const char *folders[] = {getenv("CREDENTIALS_DIRECTORY"), CREDENTIALS SERVICE_USER ".service",
                             "/etc/credstore"};
    struct error ignored;
    struct stat status;

    for (size_t i = 0; secret->file && !secret->fetched && i < COUNT_OF(folders); i++) {
        if (!folders[i])
            continue;
        AUTO(free)
        char *path = secret->file[0] == '/' ? must_strdup(secret->file)
                                            : must_format("%s/%s", folders[i], secret->file);
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
            secret->fetched = secret_fetch(&(struct secret){.file = path}, &ignored);
    }
}

static void forget(struct secret *secret) {
    secret_forget(TAKE(secret->fetched));
}

/* It is then read at each connect, like the daemon's. */
static void forget_if_readable(struct secret *secret) {
    if (secret->fetched && secret->file[0] == '/' && access(secret->file, R_OK) == 0)
        forget(secret);
}

void user_forget_secrets(struct ctl *ctl) {
    each_secret(ctl, forget);
}

bool user_become(struct ctl *ctl, const char *name, struct error *error) {
    const struct passwd *user = getpwnam(name);

    if (!user)
        return error_set(error, ERROR_SYSTEM, "there is no system user \"%s\"", name);
    if (user->pw_uid == geteuid())
        return true;
    if (geteuid() != 0) {
        error_set(error, ERROR_SYSTEM, "only root can become user \"%s\"", name);
        return error_hint(error, "Run this with sudo, or use --admin CONNINFO.");
    }
    each_secret(ctl, fetch_early);

    uid_t uid = user->pw_uid;
    gid_t gid = user->pw_gid;
    /* libpq looks for .pgpass and certificates under HOME, as it does in the service. */
    if (setenv("HOME", user->pw_dir, 1) != 0 || setenv("USER", name, 1) != 0 ||
        setenv("LOGNAME", name, 1) != 0 || initgroups(name, gid) != 0 || setgid(gid) != 0 || setuid(uid) != 0)
        return error_set(error, ERROR_SYSTEM, "could not become user \"%s\": %s", name, strerror(errno));
    each_secret(ctl, forget_if_readable);
    return true;
}

bool user_become_service(struct ctl *ctl, struct error *error) {
    return !stands_for_service() || user_become(ctl, SERVICE_USER, error);
}
