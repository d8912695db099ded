#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

enum {
    RECYCLED_BYTES = 64 * 1024
};

struct slice slice_trimmed(const char *start, const char *end) {
    while (start < end && isspace((unsigned char)*start))
        start++;
    while (start < end && isspace((unsigned char)end[-1]))
        end--;
    return (struct slice){start, (size_t)(end - start)};
}

uint64_t slice_hash(uint64_t hash, struct slice value) {
    for (size_t i = 0; i < value.size; i++)
        hash = (hash ^ (unsigned char)value.data[i]) * UINT64_C(0x100000001b3);
    return hash;
}

void text_free(struct text *text) {
    free(text->data);
    *text = (struct text){0};
}

char *text_extend(struct text *text, size_t size) {
    size_t needed = text->size + size + 1;

    if (!text->data || needed > text->capacity) {
        text->capacity = GREATER(needed, GREATER(2 * text->capacity, 64));
        text->data = must_resize(text->data, text->capacity, 1);
    }
    text->size += size;
    text->data[text->size] = '\0';
    return text->data + text->size - size;
}

void text_truncate(struct text *text, size_t size) {
    if (size < text->size) {
        text->size = size;
        text->data[size] = '\0';
    }
}

void text_recycle(struct text *text) {
    if (text->capacity > RECYCLED_BYTES)
        text_free(text);
    text_truncate(text, 0);
}

void text_add_bytes(struct text *text, const void *bytes, size_t size) {
    char *room = text_extend(text, size);

    if (size > 0)
        memcpy(room, bytes, size);
}

void text_add(struct text *text, const char *string) {
    text_add_bytes(text, string, strlen(string));
}

void text_format(struct text *text, const char *format, ...) {
    char *string = NULL;
    va_list arguments;

    va_start(arguments, format);
    int size = vasprintf(&string, format, arguments);
    va_end(arguments);
    text_add(text, must(size < 0 ? NULL : string));
    free(string);
}

/* The size of the character that starts `value`, or 0 if it is not well-formed. */
static size_t utf8_decode(struct slice value, uint32_t *character) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)value.data;

    *character = bytes[0];
    if (bytes[0] < 0x80)
        return 1;

    size_t size = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || size > value.size)
        return 0;
    *character &= 0x7fU >> size;
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *character = *character << 6 | (bytes[i] & 0x3fU);
    }
    bool surrogate = *character >= 0xd800 && *character <= 0xdfff;
    return *character < least[size] || *character > 0x10ffff || surrogate ? 0 : size;
}

size_t utf8_valid_size(struct slice value) {
    size_t at = 0;

    while (at < value.size) {
        uint32_t character = 0;
        size_t size = utf8_decode((struct slice){value.data + at, value.size - at}, &character);
        if (size == 0)
            break;
        at += size;
    }
    return at;
}

static bool is_printable(uint32_t character) {
    return character >= 0x20 && !(character >= 0x7f && character < 0xa0) &&
           !(character >= 0x2028 && character <= 0x202e) && !(character >= 0x2066 && character <= 0x2069);
}

void text_add_printable(struct text *text, struct slice value, size_t limit) {
    size_t at = 0;

    while (at < LESSER(value.size, limit)) {
        uint32_t character = 0;
        size_t size = utf8_decode((struct slice){value.data + at, value.size - at}, &character);
        if (size > 0 && is_printable(character)) {
            text_add_bytes(text, value.data + at, size);
            at += size;
        } else {
            text_format(text, "\\x%02x", (unsigned char)value.data[at++]);
        }
    }
    text_add(text, at < value.size ? "..." : "");
}

const char *text_string(const struct text *text) {
    return text->data ? text->data : "";
}

struct slice text_slice(const struct text *text) {
    return (struct slice){text_string(text), text->size};
}

char *text_take(struct text *text) {
    char *string = text->data ? text->data : must_strdup("");

    *text = (struct text){0};
    return string;
}
