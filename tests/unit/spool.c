#include "base/spool.h"

#include "unit.h"

#include <stdint.h>

/* Large, so that a few thousand make several runs. */
struct item {
    uint32_t key;
    char padding[10000];
    uint32_t check;
};

static int compare_items(const void *a, const void *b) {
    return (int)((const struct item *)a)->key - (int)((const struct item *)b)->key;
}

static bool expect_next(const void *visited, void *next, struct error *error UNUSED) {
    const struct item *item = visited;

    ck_assert_uint_eq(item->key, (*(uint32_t *)next)++ / 2);
    ck_assert_uint_eq(item->check, ~item->key);
    return true;
}

static void sort_this_many(uint32_t count) {
    static struct item item;
    uint32_t next = 0;
    struct error error;
    AUTO(sorter_free) struct sorter *sorter = sorter_new(sizeof item, compare_items, &error);

    for (uint32_t i = 0; i < count; i++) {
        item.key = i * 7919 % count / 2;
        item.check = ~item.key;
        ck_assert(sorter_add(sorter, &item, &error));
    }
    ck_assert(sorter_drain(sorter, expect_next, &next, &error));
    ck_assert_uint_eq(next, count);
}

START_TEST(every_item_comes_back_once_and_in_order) {
    static const uint32_t counts[] = {0, 1, 1256, 1257, 1258, 2514, 9000};

    for (size_t i = 0; i < COUNT_OF(counts); i++)
        sort_this_many(counts[i]);
}
END_TEST

UNIT_MAIN(every_item_comes_back_once_and_in_order)
