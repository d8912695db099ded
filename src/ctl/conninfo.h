/* conninfo.h: reaching the relay's database as someone else. */
#pragma once

#include "base/error.h"

/* What the conninfo itself gives for a keyword, or NULL. The caller frees. */
char *conninfo_value(const char *conninfo, const char *keyword);

/* The role that `conninfo` logs in as when `system_user` connects with it; NULL if that is NULL too. */
char *conninfo_role(const char *conninfo, const char *system_user);

/* Returns `admin`, with what it does not say of the server and the database taken from `relay`, which logs
 * in as `role`. Nothing that identifies the relay is carried over. Errors repeat neither string. */
char *conninfo_for_admin(const char *relay, const char *role, const char *admin, struct error *error);
