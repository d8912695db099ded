/* text.h: borrowed bytes, and a buffer that grows. */
#pragma once

#include "base/memory.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Bytes that belong to someone else, with no terminator. A NULL `data` is SQL's NULL. */
struct slice {
    const char *data;
    size_t size;
};

static inline struct slice slice_of(const char *string) {
    return (struct slice){string, string ? strlen(string) : 0};
}

/* NULL equals only NULL. */
static inline bool slice_equal(struct slice a, struct slice b) {
    if (!a.data || !b.data)
        return a.data == b.data;
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

/* The bytes from `start` up to `end`, without the white space around them. */
struct slice slice_trimmed(const char *start, const char *end);

/* FNV-1a, which is the same in every run. `hash` is SLICE_HASH_START, or that of the bytes before. */
#define SLICE_HASH_START UINT64_C(0xcbf29ce484222325)
uint64_t slice_hash(uint64_t hash, struct slice value);

/* Starts zeroed: `AUTO(text_free) struct text sql = {0};`. Terminated once anything is added. */
struct text {
    char *data;
    size_t size;
    size_t capacity;
};

void text_free(struct text *text);
#define text_free_at text_free

/* Makes room for `size` more bytes and returns where they go; the caller fills them. */
char *text_extend(struct text *text, size_t size);
void text_truncate(struct text *text, size_t size);

/* Empties a buffer that is used again and again. One huge value must not cost its size for ever. */
void text_recycle(struct text *text);

void text_add(struct text *text, const char *string);
void text_add_bytes(struct text *text, const void *bytes, size_t size);
void text_format(struct text *text, const char *format, ...) PRINTF_LIKE(2);

/* Adds `value` as one safe line of UTF-8: control characters, direction overrides and bytes that are
 * not UTF-8 become \xNN. Past `limit` bytes of input it is cut short with "...". */
void text_add_printable(struct text *text, struct slice value, size_t limit);

/* Never NULL. */
const char *text_string(const struct text *text);
struct slice text_slice(const struct text *text);

/* Hands over the string and leaves the buffer empty. */
char *text_take(struct text *text);

/* How many leading bytes are well-formed UTF-8. */
size_t utf8_valid_size(struct slice value);
