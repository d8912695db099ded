#include "record/glob.h"
#include "unit.h"

#include <fnmatch.h>

/* Draws the same string twice: in UTF-8, and with one byte for each character, as fnmatch() needs. */
static void draw(uint32_t alphabet_size, struct text *utf8, struct text *bytes) {
    static const char *const alphabet[][2] = {{"a", "a"},  {"é", "b"}, {"€", "c"}, {"[", "d"},
                                              {"\\", "e"}, {"*", "*"}, {"?", "?"}, {"*", "*"}};

    for (uint32_t left = unit_random(6); left > 0; left--) {
        uint32_t drawn = unit_random(alphabet_size);
        text_add(utf8, alphabet[drawn][0]);
        text_add(bytes, alphabet[drawn][1]);
    }
}

START_TEST(patterns_agree_with_fnmatch) {
    for (int round = 0; round < 100000; round++) {
        struct text texts[4] = {0};
        draw(8, &texts[0], &texts[1]);
        draw(7, &texts[2], &texts[3]);
        bool expected = fnmatch(text_string(&texts[1]), text_string(&texts[3]), 0) == 0;
        if (glob_matches(text_string(&texts[0]), text_slice(&texts[2])) != expected)
            ck_abort_msg("<%s> against <%s>", text_string(&texts[0]), text_string(&texts[2]));
        for (size_t i = 0; i < COUNT_OF(texts); i++)
            text_free(&texts[i]);
    }
}
END_TEST

START_TEST(many_stars_do_not_take_exponential_time) {
    char value[10000];

    ck_assert(!glob_matches("*a*a*a*a*a*a*a*a*a*a*b",
                            (struct slice){memset(value, 'a', sizeof value), sizeof value}));
}
END_TEST

UNIT_MAIN(patterns_agree_with_fnmatch, many_stars_do_not_take_exponential_time)
