/* index.h: objects found by name. Each object's first member is its `char *name`. Starts zeroed. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct index {
    void **items; /* sorted by name */
    size_t count;
};

void *index_find(const struct index *index, const char *name);
void index_add(struct index *index, void *item);

/* Removes the objects for which `drop` returns true; it frees them. Returns how many went. */
size_t index_prune(struct index *index, bool (*drop)(void *item, void *context), void *context);

void index_free(struct index *index, void (*destroy)(void *item));
