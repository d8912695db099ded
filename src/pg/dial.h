/* dial.h: opens a libpq connection without blocking the calling thread's waits. For conn.c. */
#pragma once

#include "pg/conn.h"

PGconn *pg_dial(const struct pg_target *target, struct error *error);

/* libpq's latest message as one line; the caller frees. */
char *pg_one_line(const char *message);
