/* Not fnmatch(): it needs a terminator, reads brackets, and counts characters by the locale. */
#include "record/glob.h"

static size_t after_character(struct slice value, size_t at) {
    do
        at++;
    while (at < value.size && (value.data[at] & 0xc0) == 0x80);
    return at;
}

/* Only the latest star is ever retried, so no pattern takes exponential time. */
bool glob_matches(const char *pattern, struct slice value) {
    const char *after_star = NULL;
    size_t star_end = 0;
    size_t at = 0;

    while (at < value.size) {
        if (*pattern == '*') {
            after_star = ++pattern;
            star_end = at;
        } else if (*pattern == '?') {
            pattern++;
            at = after_character(value, at);
        } else if (*pattern && *pattern == value.data[at]) {
            pattern++;
            at++;
        } else if (after_star) {
            pattern = after_star;
            at = star_end = after_character(value, star_end);
        } else {
            return false;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}
