#include "base/error.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

static const struct {
    const char *name;
    const char *message_id;
} kinds[ERROR_KIND_COUNT] = {
    [ERROR_NONE] = {"none", NULL},
    [ERROR_CONFIG] = {"config", "09df36b26d594976a7c30b99ae22defb"},
    [ERROR_SECRET] = {"secret", "356d376811c542fd947c532f60a0bb86"},
    [ERROR_DATABASE_CONNECTION] = {"database_connection", "e3c81673e86e404498d76adb6b37c95f"},
    [ERROR_DATABASE_QUERY] = {"database_query", "8bdf5bd0f0b84cf09a01e1db0f808ae5"},
    [ERROR_NEEDS_INIT] = {"needs_init", "cc791bcafc8e4a8cabb122726f80de28"},
    [ERROR_TABLE] = {"table", "21f7963e520d45a99042bc24777a625c"},
    [ERROR_KAFKA_CONNECTION] = {"kafka_connection", "dd7694a22d654eec9b4333efea02bc62"},
    [ERROR_KAFKA_LOGIN] = {"kafka_login", "5480152e2cf1413f95a263c2747db2ab"},
    [ERROR_TOPIC_UNAVAILABLE] = {"topic_unavailable", "ef47087d00424406a2216f6b255505f4"},
    [ERROR_EVENT_HELD] = {"event_held", "6506f42485364ae9b0b37e1b845546c9"},
    [ERROR_SLOT] = {"slot", "826002730c43458a8a27542a625fb8c3"},
    [ERROR_SLOT_LOST] = {"slot_lost", "9837d628a72c4722854a06dce1c67aba"},
    [ERROR_SLOT_UNUSED] = {"slot_unused", "baa837cf78a245ce857f6e5db9aea5e6"},
    [ERROR_SYSTEM] = {"system", "a29a450e95124a0db95d97defaa9a94c"},
};

const char *error_kind_name(enum error_kind kind) {
    return kinds[kind].name;
}

const char *error_kind_message_id(enum error_kind kind) {
    return kinds[kind].message_id;
}

__attribute__((format(printf, 3, 0))) static void print_line(char *line, size_t capacity, const char *format,
                                                             va_list arguments) {
    AUTO(text_free) struct text printable = {0};
    char raw[1024];

    (void)vsnprintf(raw, sizeof raw, format, arguments);
    text_add_printable(&printable, slice_of(raw), sizeof raw);
    text_truncate(&printable, capacity - 1);
    text_truncate(&printable, utf8_valid_size(text_slice(&printable)));
    memcpy(line, text_string(&printable), printable.size + 1);
}

bool error_set(struct error *error, enum error_kind kind, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    print_line(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    error->kind = kind;
    error->sqlstate[0] = '\0';
    error->hint[0] = '\0';
    return false;
}

bool error_hint(struct error *error, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    print_line(error->hint, sizeof error->hint, format, arguments);
    va_end(arguments);
    return false;
}

bool error_prefix(struct error *error, const char *format, ...) {
    struct error joined;
    char prefix[sizeof error->message];
    va_list arguments;

    va_start(arguments, format);
    print_line(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    error_set(&joined, error->kind, "%s: %s", prefix, error->message);
    memcpy(error->message, joined.message, sizeof error->message);
    return false;
}
