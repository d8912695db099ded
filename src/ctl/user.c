#include "ctl/user.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <unistd.h>

static bool stands_for_service(void) {
    return geteuid() == 0 && getpwnam(SERVICE_USER);
}

char *user_of_relay(void) {
    const struct passwd *user = stands_for_service() ? getpwnam(SERVICE_USER) : getpwuid(geteuid());

    return user ? must_strdup(user->pw_name) : NULL;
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
    (void)ctl;

    uid_t uid = user->pw_uid;
    gid_t gid = user->pw_gid;
    /* libpq looks for .pgpass and certificates under HOME, as it does in the service. */
    if (setenv("HOME", user->pw_dir, 1) != 0 || setenv("USER", name, 1) != 0 ||
        setenv("LOGNAME", name, 1) != 0 || initgroups(name, gid) != 0 || setgid(gid) != 0 || setuid(uid) != 0)
        return error_set(error, ERROR_SYSTEM, "could not become user \"%s\": %s", name, strerror(errno));
    return true;
}

bool user_become_service(struct ctl *ctl, struct error *error) {
    return !stands_for_service() || user_become(ctl, SERVICE_USER, error);
}
