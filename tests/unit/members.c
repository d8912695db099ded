#include "record/members.h"
#include "unit.h"

/* As "name=value|...", or "invalid". The text has no terminator, and all headers are shown only after the
 * last is read, so that a sanitizer sees any overrun or any buffer that moved. */
static char *read_all(struct members *members, struct slice json) {
    AUTO(free) char *exact = memcpy(must_malloc(json.size), json.data, json.size);
    struct header headers[64];
    struct text shown = {0};
    size_t count = 0;

    members_start(members, (struct slice){exact, json.size});
    while (members_next(members, &headers[count]))
        count++;
    if (!members_valid(members))
        return must_strdup("invalid");
    for (size_t i = 0; i < count; i++) {
        text_add_printable(&shown, headers[i].name, SIZE_MAX);
        text_add(&shown, "=");
        text_add_printable(&shown, headers[i].value.data ? headers[i].value : slice_of("NULL"), SIZE_MAX);
        text_add(&shown, "|");
    }
    return text_take(&shown);
}

START_TEST(only_a_whole_object_or_nothing_is_valid) {
    static const char *const empty[] = {"", " ", "null", " null\n", "{}", " { } "};
    static const char *const invalid[] = {"[]",          "1",
                                          "\"a\"",       "nullx",
                                          "{",           "{}}",
                                          "{\"a\"}",     "{\"a\":}",
                                          "{\"a\":1,}",  "{,\"a\":1}",
                                          "{a:1}",       "{1:1}",
                                          "{\"a\":'b'}", "{\"a\":1 \"b\":2}",
                                          "{\"a\":1}{}", "{\"a\":tru}",
                                          "{\"a\":[1}",  "{\"a\":\"\\q\"}"};
    struct members *members = members_new();

    for (size_t i = 0; i < COUNT_OF(empty); i++) {
        AUTO(free) char *shown = read_all(members, slice_of(empty[i]));
        ck_assert_str_eq(shown, "");
    }
    for (size_t i = 0; i < COUNT_OF(invalid); i++) {
        AUTO(free) char *shown = read_all(members, slice_of(invalid[i]));
        ck_assert_msg(strcmp(shown, "invalid") == 0, "%s gave %s", invalid[i], shown);
    }
    members_free(members);
}
END_TEST

START_TEST(strings_are_decoded_and_other_values_keep_their_text) {
    enum {
        STRINGS = 6
    };
    static const char *const values[][2] = {
        {"\"plain é\"", "plain é"},
        {"\"\"", ""},
        {"\"a\\\"},\\\\\"", "a\"},\\"},
        {"\"\\u00e9\\ud83d\\ude00\\/\"", "é😀/"},
        {"\"a\\u0000b\\n\"", "a\\x00b\\x0a"},
        {"\"null\"", "null"},
        {"null", "NULL"},
        {"true"},
        {"0"},
        {"-1.50"},
        {"1E+400"},
        {"123456789012345678901234567890"},
        {"[]"},
        {"[1, \"}\", null]"},
        {"{\"a\": {\"b\":\"\\u00e9\"}}"},
    };
    static const char *const spaces[] = {"", "", " ", "\r\n\t"};
    struct members *members = members_new();

    for (int round = 0; round < 3000; round++) {
        AUTO(text_free) struct text json = {0};
        AUTO(text_free) struct text expected = {0};
        for (uint32_t left = 1 + unit_random(30); left > 0; left--) {
            const char *const *name = values[unit_random(STRINGS)];
            const char *const *value = values[unit_random(COUNT_OF(values))];
            const char *space = spaces[unit_random(COUNT_OF(spaces))];
            text_format(&json, "%c%s%s%s:%s%s%s", json.size ? ',' : '{', space, name[0], space, space,
                        value[0], space);
            text_format(&expected, "%s=%s|", name[1], value[1] ? value[1] : value[0]);
        }
        text_add(&json, "}");
        AUTO(free) char *whole = read_all(members, text_slice(&json));
        AUTO(free)
        char *cut = read_all(members, (struct slice){json.data, 1 + unit_random((uint32_t)json.size - 1)});
        ck_assert_str_eq(whole, expected.data);
        ck_assert_str_eq(cut, "invalid");
    }
    members_free(members);
}
END_TEST

UNIT_MAIN(only_a_whole_object_or_nothing_is_valid, strings_are_decoded_and_other_values_keep_their_text)
