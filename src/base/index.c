#include "base/index.h"

#include "base/memory.h"

#include <string.h>

static int compare(const void *name, const void *slot) {
    return strcmp(name, **(char **const *)slot);
}

void *index_find(const struct index *index, const char *name) {
    void **slot = index->count ? bsearch(name, index->items, index->count, sizeof *slot, compare) : NULL;

    return slot ? *slot : NULL;
}

void index_add(struct index *index, void *item) {
    size_t at = index->count++;

    index->items = must_resize(index->items, index->count, sizeof *index->items);
    for (; at > 0 && compare(*(char **)item, &index->items[at - 1]) < 0; at--)
        index->items[at] = index->items[at - 1];
    index->items[at] = item;
}

size_t index_prune(struct index *index, bool (*drop)(void *item, void *context), void *context) {
    size_t before = index->count;

    index->count = 0;
    for (size_t i = 0; i < before; i++)
        if (!drop(index->items[i], context))
            index->items[index->count++] = index->items[i];
    return before - index->count;
}

void index_free(struct index *index, void (*destroy)(void *item)) {
    for (size_t i = 0; i < index->count; i++)
        destroy(index->items[i]);
    free(index->items);
    *index = (struct index){0};
}
