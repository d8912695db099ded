/* output.h: what outboxctl prints. Every text is made printable here, so names and values from the
 * database are safe to pass. With --json, only output_json() writes to stdout; without, it writes nothing. */
#pragma once

#include "base/error.h"
#include "base/text.h"

#include <json.h>
#include <stdint.h>

void output_open(bool json);

/* One line, to stdout; the newline is added. */
void output_line(const char *format, ...) PRINTF_LIKE(1);
void output_blank_line(void);

/* These go to stderr, with or without --json. `database` may be NULL. */
void output_note(const char *format, ...) PRINTF_LIKE(1);
void output_error(const char *database, const struct error *error);

/* Prints the document and frees it. */
void output_json(json_object *document);

/* A NULL `value` is JSON's null. Bytes that are not UTF-8 become \xNN. */
json_object *json_of_text(const char *value);
json_object *json_of_error(const struct error *error); /* {"kind", "message", "hint"} */
void json_set_text(json_object *object, const char *key, const char *value);
void json_set_integer(json_object *object, const char *key, int64_t value);
void json_set_gauge(json_object *object, const char *key, int64_t value); /* null if negative */
void json_set_boolean(json_object *object, const char *key, bool value);

/* Each returns the new, empty member, which its parent owns. */
json_object *json_set_array(json_object *object, const char *key);
json_object *json_append_object(json_object *array);

/* Rows in aligned columns. `headings` are separated by '|'; one that starts with '>' aligns right. */
struct grid;
struct grid *grid_new(const char *headings);
void grid_cell(struct grid *grid, const char *format, ...) PRINTF_LIKE(2); /* fills rows left to right */
void grid_print(const struct grid *grid);
void grid_free(struct grid *grid);
DEFINE_AUTO(struct grid *, grid_free)

/* One line on stderr that is redrawn, only if that is a terminal. Cheap enough to call for each batch.
 * `total` is 0 if unknown. Other output erases it. */
void progress_show(const char *what, int64_t done, int64_t total);
void progress_end(void);

/* "" or "s". */
static inline const char *plural(int64_t count) {
    return count == 1 ? "" : "s";
}

/* "1,234,567" and "3m 20s", alive until the end of the enclosing block. */
#define COUNT_TEXT(count) print_count((char[32]){0}, (count))
#define DURATION_TEXT(ms) print_duration((char[32]){0}, (ms))
const char *print_count(char buffer[static 32], int64_t count);
const char *print_duration(char buffer[static 32], int64_t ms);
