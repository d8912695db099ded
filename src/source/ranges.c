#include "source/ranges.h"

#include "base/memory.h"

#include <stdbool.h>
#include <string.h>

void ranges_free(struct ranges *ranges) {
    free(ranges->items);
    *ranges = (struct ranges){0};
}

void ranges_reset(struct ranges *ranges, int64_t low, int64_t high) {
    ranges->items = must_resize(ranges->items, 1, sizeof *ranges->items);
    ranges->items[0] = (struct range){low, high};
    ranges->count = low <= high;
}

void ranges_remove(struct ranges *ranges, const int64_t *numbers, size_t count) {
    if (count == 0)
        return;

    struct ranges left = {must_resize(NULL, ranges->count + count, sizeof *left.items), 0};
    const int64_t *end = numbers + count;
    for (size_t i = 0; i < ranges->count; i++) {
        struct range rest = ranges->items[i];
        bool used_up = false;
        for (; !used_up && numbers < end && *numbers <= rest.high; numbers++) {
            if (*numbers > rest.low)
                left.items[left.count++] = (struct range){rest.low, *numbers - 1};
            used_up = *numbers == rest.high;
            if (!used_up && *numbers >= rest.low)
                rest.low = *numbers + 1;
        }
        if (!used_up)
            left.items[left.count++] = rest;
    }
    free(ranges->items);
    *ranges = left;
}

void ranges_remove_through(struct ranges *ranges, int64_t number) {
    size_t gone = 0;

    while (gone < ranges->count && ranges->items[gone].high <= number)
        gone++;
    ranges->count -= gone;
    if (ranges->count == 0)
        return;
    memmove(ranges->items, ranges->items + gone, ranges->count * sizeof *ranges->items);
    ranges->items[0].low = GREATER(ranges->items[0].low, number + 1);
}

int64_t ranges_lowest(const struct ranges *ranges) {
    return ranges->count > 0 ? ranges->items[0].low : INT64_MAX;
}

static int compare(const void *a, const void *b) {
    return COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}

void numbers_sort(int64_t *numbers, size_t count) {
    qsort(numbers, count, sizeof *numbers, compare);
}
