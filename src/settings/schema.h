/* schema.h: every setting, declared once. Parsing, defaults, ranges, unknown names and freeing all follow
 * from these tables. */
#pragma once

#include "settings/settings.h"

/* With the type of the field at `offset`. */
enum setting_type {
    SETTING_STRING,   /* char * */
    SETTING_INTEGER,  /* size_t */
    SETTING_DURATION, /* int64_t, in milliseconds */
    SETTING_CHOICE,   /* an enum */
    SETTING_STRINGS,  /* char **, NULL-terminated */
    SETTING_PAIRS,    /* struct pair *, from "name=value" strings */
    SETTING_GROUP,    /* a struct of `members` */
    SETTING_GROUPS,   /* an array of them; if absent, one that has only defaults */
};

/* A check sets the cause, and its caller adds the file and the line. */
struct setting {
    const char *name; /* NULL ends a table */
    size_t offset;
    size_t count_offset;  /* pairs and groups: of their size_t count */
    size_t element_size;  /* groups */
    const char *fallback; /* the default, as the file would spell it, without quotes */
    const char *example;  /* only for a setting that is required */
    int64_t least;
    int64_t most;               /* of a number, of a string's bytes, or of groups; 0: no limit */
    const char *const *choices; /* NULL-terminated */
    const struct setting *members;
    bool (*check_string)(const char *value, struct error *error);
    bool (*check_pair)(const struct pair *pair, struct error *error);
    /* Returns the name of the member at fault, or NULL. `earlier` groups precede this one in its array. */
    const char *(*check_group)(const void *group, size_t earlier, struct error *error);
    enum setting_type type;
    bool may_be_empty;
};

/* The members of struct settings. */
extern const struct setting settings_schema[];
