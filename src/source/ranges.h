/* ranges.h: a set of numbers, as sorted ranges. No I/O. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct range {
    int64_t low; /* both included */
    int64_t high;
};

/* Starts zeroed, and empty. */
struct ranges {
    struct range *items;
    size_t count;
};

void ranges_free(struct ranges *ranges);

/* Makes it one range, or empty if `low` is above `high`. */
void ranges_reset(struct ranges *ranges, int64_t low, int64_t high);

/* `numbers` is ascending, and may have repeats and numbers that are not in the set. */
void ranges_remove(struct ranges *ranges, const int64_t *numbers, size_t count);
void ranges_remove_through(struct ranges *ranges, int64_t number);

/* INT64_MAX if it is empty. */
int64_t ranges_lowest(const struct ranges *ranges);

void numbers_sort(int64_t *numbers, size_t count);
