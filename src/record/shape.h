/* shape.h: the columns that a row of events has, and which of them plays each role.
 *
 * A row is an array of slices, one for each column: the value as its type's output function prints it,
 * in the server's encoding, or the bytes themselves for COLUMN_BYTEA. */
#pragma once

#include "base/text.h"
#include "settings/settings.h"

/* Of the base type, for a domain. */
enum column_kind {
    COLUMN_TEXT, /* text and varchar */
    COLUMN_JSON, /* json and jsonb */
    COLUMN_BYTEA,
    COLUMN_TIMESTAMP,
    COLUMN_TIMESTAMPTZ,
    COLUMN_OTHER,
};

struct column {
    char *name;   /* UTF-8 */
    char *quoted; /* as an SQL identifier */
    enum column_kind kind;
    bool fixed_size;
    bool generated;
    bool integer;
};

#define NO_COLUMN SIZE_MAX

struct shape {
    struct column *columns;
    size_t column_count;
    size_t roles[ROLE_COUNT]; /* an index, or NO_COLUMN */
    char *encoding;           /* PostgreSQL's name for it */
};

static inline struct slice shape_value(const struct shape *shape, const struct slice *row, enum role role) {
    return shape->roles[role] == NO_COLUMN ? (struct slice){0} : row[shape->roles[role]];
}
