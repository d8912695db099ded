#include "source/ranges.h"
#include "base/memory.h"
#include "unit.h"

#include <stdbool.h>
#include <string.h>

enum {
    SPAN = 40
};

static void assert_same(const struct ranges *ranges, int64_t base, const bool *model) {
    bool found[SPAN] = {0};

    for (size_t i = 0; i < ranges->count; i++) {
        const struct range *range = &ranges->items[i];
        if (range->low > range->high || (i > 0 && range[-1].high >= range->low))
            ck_abort_msg("range %zu is empty or out of order", i);
        for (int64_t at = range->low - base; at <= range->high - base; at++)
            found[at] = true;
    }
    if (memcmp(found, model, sizeof found) != 0)
        ck_abort_msg("the ranges differ from the model");
}

START_TEST(ranges_agree_with_a_bitmap_also_at_the_ends_of_int64) {
    static const int64_t bases[] = {INT64_MIN, -SPAN / 2, INT64_MAX - SPAN + 1};
    struct ranges ranges = {0};

    for (int round = 0; round < 20000; round++) {
        int64_t base = bases[unit_random(COUNT_OF(bases))];
        bool model[SPAN];
        memset(model, true, sizeof model);
        ranges_reset(&ranges, base, base + (SPAN - 1));
        for (int step = 0; step < 8; step++) {
            int64_t numbers[10];
            size_t count = unit_random(COUNT_OF(numbers));
            for (size_t i = 0; i < count; i++) {
                numbers[i] = base + unit_random(SPAN);
                model[numbers[i] - base] = false;
            }
            numbers_sort(numbers, count);
            ranges_remove(&ranges, numbers, count);
            if (unit_random(4) == 0) {
                uint32_t through = unit_random(SPAN);
                memset(model, false, through + 1);
                ranges_remove_through(&ranges, base + through);
            }
            assert_same(&ranges, base, model);
        }
    }
    ranges_free(&ranges);
}
END_TEST

UNIT_MAIN(ranges_agree_with_a_bitmap_also_at_the_ends_of_int64)
