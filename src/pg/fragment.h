/* fragment.h: the pieces of SQL that the config holds, made fit to stand inside our statements. No I/O. */
#pragma once

#include "base/error.h"
#include "base/text.h"

/* Returns `sql` without comments and final semicolons. Fails with ERROR_TABLE if it could reach outside
 * a pair of parentheses: an open quote or bracket, a second statement, or a parameter. */
char *fragment_clean(const char *sql, struct error *error);

/* Takes the next item off a clean, comma-separated list. Returns false at the end. */
bool fragment_next_item(struct slice *list, struct slice *item);

/* Whether clean SQL has this name, as a column's or as anything else's. */
bool fragment_names(const char *sql, const char *name);

/* Splits a clean `column = value`. Returns the column's name, unquoted, or NULL for any other form. */
char *fragment_assignment(struct slice item, struct slice *value);
