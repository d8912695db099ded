/* memory.h: allocation that cannot fail, and the clean-up idiom. Running out of memory ends the
 * process: every unsettled event is still in PostgreSQL. */
#pragma once

#include <stddef.h>
#include <stdlib.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define UNUSED __attribute__((unused))

/* `AUTO(table_free) struct table *table = ...` frees at the end of the scope. */
#define AUTO(destructor) __attribute__((cleanup(destructor##_at)))
#define DEFINE_AUTO(type, destructor)                                                                        \
    static inline void destructor##_at(type *object) {                                                       \
        destructor(*object);                                                                                 \
    }

/* Hands an AUTO pointer on to a new owner. */
#define TAKE(pointer)                                                                                        \
    ({                                                                                                       \
        __typeof__(pointer) taken_ = (pointer);                                                              \
        (pointer) = NULL;                                                                                    \
        taken_;                                                                                              \
    })

static inline void free_at(void *pointer) {
    free(*(void **)pointer);
}

/* Returns `pointer`, which a library has just allocated. */
void *must(void *pointer) __attribute__((returns_nonnull));

void *must_malloc(size_t size) __attribute__((malloc, returns_nonnull));
void *must_calloc(size_t count, size_t size) __attribute__((malloc, returns_nonnull));
void *must_resize(void *array, size_t count, size_t size) __attribute__((returns_nonnull));
char *must_strdup(const char *string) __attribute__((malloc, returns_nonnull));
char *must_format(const char *format, ...) PRINTF_LIKE(1) __attribute__((malloc, returns_nonnull));
