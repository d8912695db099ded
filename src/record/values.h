/* values.h: a row's values as UTF-8 text, and the templates that are made of them. */
#pragma once

#include "record/shape.h"

struct values;

/* `shape` must outlive it. Fails with ERROR_TABLE. */
struct values *values_new(const struct shape *shape, struct error *error);
void values_free(struct values *values);

/* Moves on to a row; what was handed out for the one before is gone. */
void values_start(struct values *values, const struct slice *row);

/* Copies nothing on a UTF8 server, except that a bytea is spelled as PostgreSQL prints it, in hex. NO_COLUMN
 * gives NULL. Fails with ERROR_EVENT_HELD if the value has no UTF-8 form. */
bool values_text(struct values *values, size_t column, struct slice *text, struct error *error);

/* The same, but a bytea stays as it is. */
bool values_bytes(struct values *values, size_t column, struct slice *bytes, struct error *error);

struct template_part {
    struct slice literal;
    size_t column; /* or NO_COLUMN */
    bool as_json;  /* ${name|json} */
};

/* Starts zeroed. */
struct template {
    struct template_part *parts;
    size_t part_count;
    struct text joined;
};

/* `source`, of valid syntax, and `database` must outlive it. Fails with ERROR_TABLE on an unknown name. */
bool template_compile(struct template *template, const char *source, const char *database,
                      const struct shape *shape, struct error *error);
void template_free(struct template *template);

/* A template that is one NULL value gives NULL; among other parts, a NULL is empty. */
bool template_render(struct template *template, struct values *values, struct slice *text,
                     struct error *error);

/* The same, but a template that is one bytea gives its bytes. */
bool template_render_bytes(struct template *template, struct values *values, struct slice *bytes,
                           struct error *error);

/* Fails with ERROR_TABLE if the shape lacks the role. */
bool shape_require(const struct shape *shape, enum role role, struct error *error);
