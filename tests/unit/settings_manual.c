/* Holds the manual and the sample against the schema. Runs from the top of the tree. */
#include "base/clock.h"
#include "files.h"
#include "settings/schema.h"
#include "settings/textfile.h"

static char *read_whole(const char *path) {
    struct text text = {0};

    ck_assert_msg(textfile_load(path, 1 << 20, clock_ms() + 60000, &text) == 0, "cannot read %s", path);
    return text_take(&text);
}

static char *between(const char *text, const char *opening, const char *closing) {
    const char *start = strstr(text, opening);

    ck_assert_msg(start, "<%s> is missing", opening);
    start += strlen(opening);
    const char *end = strstr(start, closing);
    ck_assert_msg(end, "<%s> is missing", closing);
    return must(strndup(start, (size_t)(end - start)));
}

static size_t count_of(const char *text, const char *part) {
    size_t count = 0;

    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

/* Returns how many settings there are, here and below. */
static size_t assert_documented(const char *manual, const char *group, const struct setting *members) {
    AUTO(free) char *heading = must_format(".Ss %s\n", group);
    AUTO(free) char *section = between(manual, heading, "\n.El\n");
    size_t count = 0;

    for (const struct setting *member = members; member->name; member++, count++) {
        const char *quotes = member->type == SETTING_INTEGER ? "" : "Qq ";
        AUTO(free)
        char *item = member->fallback
                         ? must_format(".It Ic %s No = %sLi %s\n", member->name, quotes, member->fallback)
                         : must_format(".It Ic %s Ar ", member->name);
        ck_assert_msg(strstr(section, item), "the manual's \"%s\" lacks: %s", group, item);
        for (const char *const *choice = member->choices; choice && *choice; choice++)
            ck_assert_msg(strstr(strstr(section, item), *choice), "the manual lacks \"%s\"", *choice);
        if (member->members)
            count += assert_documented(manual, member->name, member->members);
    }
    return count;
}

START_TEST(the_manual_has_every_setting_with_its_default_and_no_other) {
    AUTO(free) char *manual = read_whole("man/outboxd.conf.5");
    size_t count = assert_documented(manual, "top level", settings_schema);

    ck_assert_uint_eq(count_of(manual, "\n.It Ic "), count);
}
END_TEST

START_TEST(the_manuals_examples_load) {
    AUTO(free) char *manual = read_whole("man/outboxd.conf.5");
    int count = 0;

    for (const char *at = manual; (at = strstr(at, "indent\nkafka = ")); at++, count++) {
        AUTO(free) char *example = between(at, "indent\n", ".Ed\n");
        settings_free(settings_from(slice_of(example)));
    }
    ck_assert_int_eq(count, 3);
}
END_TEST

/* A paragraph of the sample, with its settings uncommented. */
static struct settings *load_paragraph(const char *paragraph) {
    AUTO(free) char *edited = must_strdup(paragraph);

    for (char *at = edited; (at = strstr(at, "\n#")); at++)
        if (at[2] != ' ' || at[3] == ' ')
            at[1] = ' ';
    return settings_from(slice_of(edited));
}

/* Loading proves both ways: that the sample has no unknown setting, and every required one. */
START_TEST(the_sample_says_what_to_edit_and_then_works) {
    AUTO(free) char *sample = read_whole("conf/outboxd.conf");
    AUTO(free) char *first = between(sample, "uncomment", "The same");
    AUTO(settings_free) struct settings *smallest = load_paragraph(strchr(first, '\n'));
    AUTO(settings_free) struct settings *fuller = load_paragraph(strchr(strstr(sample, "The same"), '\n'));
    struct error error;

    ck_assert_ptr_null(settings_load("conf/outboxd.conf", &error));
    ck_assert_str_eq(error.message, "conf/outboxd.conf:1: \"kafka\" is not set");
    assert_contains(sample, strstr(error.hint, "kafka = "));
    ck_assert_str_eq(smallest->databases->name, "shop");
    ck_assert_uint_eq(fuller->databases->route_count, 2);
}
END_TEST

UNIT_MAIN(the_manual_has_every_setting_with_its_default_and_no_other, the_manuals_examples_load,
          the_sample_says_what_to_edit_and_then_works)
