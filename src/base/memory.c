#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void *must(void *pointer) {
    if (!pointer) {
        (void)fputs("out of memory\n", stderr);
        abort();
    }
    return pointer;
}

void *must_malloc(size_t size) {
    return must(malloc(GREATER(size, 1)));
}

void *must_calloc(size_t count, size_t size) {
    return must(calloc(GREATER(count, 1), size));
}

void *must_resize(void *array, size_t count, size_t size) {
    return must(reallocarray(array, GREATER(count, 1), size));
}

char *must_strdup(const char *string) {
    return must(strdup(string));
}

char *must_format(const char *format, ...) {
    char *string = NULL;
    va_list arguments;

    va_start(arguments, format);
    int size = vasprintf(&string, format, arguments);
    va_end(arguments);
    return must(size < 0 ? NULL : string);
}
