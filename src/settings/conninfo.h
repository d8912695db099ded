/* conninfo.h: reading libpq's connection strings. Nothing here repeats one in an error. */
#pragma once

#include "base/error.h"

#include <libpq-fe.h>

DEFINE_AUTO(PQconninfoOption *, PQconninfoFree)

/* Empty if the options do not give it. */
const char *conninfo_option(const PQconninfoOption *options, const char *keyword);

/* Every conninfo passes this before libpq connects with it. */
bool check_conninfo(const char *value, struct error *error);

/* These take valid ones. */
bool conninfo_has_password(const char *conninfo);
bool conninfo_same_target(const char *a, const char *b);
