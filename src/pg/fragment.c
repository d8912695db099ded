/* Knows just enough of PostgreSQL's lexical rules to tell quoted text from the rest. */
#include "pg/fragment.h"

#include <ctype.h>

static bool is_word_byte(char byte) {
    return isalnum((unsigned char)byte) || byte == '_' || (unsigned char)byte >= 0x80;
}

/* Each of these returns the end of the token that starts at `at`, or NULL if it is never closed. */

static const char *end_of_quoted(const char *at, bool backslashes) {
    for (const char quote = *at++; *at; at++) {
        if ((backslashes && at[0] == '\\' && at[1]) || (at[0] == quote && at[1] == quote))
            at++;
        else if (at[0] == quote)
            return at + 1;
    }
    return NULL;
}

static const char *end_of_comment(const char *at) {
    for (int depth = 0; *at; at++) {
        int step = strncmp(at, "/*", 2) == 0 ? 1 : strncmp(at, "*/", 2) == 0 ? -1 : 0;
        depth += step;
        at += step != 0;
        if (depth == 0)
            return at + 1;
    }
    return NULL;
}

static const char *end_of_dollars(const char *at) {
    const char *end = at + 1;

    while (is_word_byte(*end) && !isdigit((unsigned char)at[1]))
        end++;
    if (*end != '$')
        return at + 1;

    size_t tag_size = (size_t)(++end - at);
    end = memmem(end, strlen(end), at, tag_size);
    return end ? end + tag_size : NULL;
}

static const char *end_of_token(const char *at) {
    if (*at == '\'' || *at == '"')
        return end_of_quoted(at, false);
    if ((*at == 'e' || *at == 'E') && at[1] == '\'')
        return end_of_quoted(at + 1, true);
    if (*at == '$')
        return end_of_dollars(at);
    if (strncmp(at, "--", 2) == 0)
        return at + strcspn(at, "\r\n");
    if (strncmp(at, "/*", 2) == 0)
        return end_of_comment(at);
    if (!is_word_byte(*at))
        return at + 1;
    while (is_word_byte(*at) || *at == '$')
        at++;
    return at;
}

static int depth_step(char byte) {
    return (byte == '(' || byte == '[') - (byte == ')' || byte == ']');
}

/* Returns what is wrong, or NULL. */
static const char *copy_tokens(const char *sql, struct text *clean) {
    bool ended = false;
    int depth = 0;

    for (const char *at = sql, *end = NULL; *at && depth >= 0; at = end) {
        end = end_of_token(at);
        if (!end)
            return "a quote or a comment is never closed";
        if (*at == '$' && end == at + 1)
            return "it has a parameter, which nothing fills";
        ended |= *at == ';';
        if (*at == ';' || isspace((unsigned char)*at) || !strncmp(at, "--", 2) || !strncmp(at, "/*", 2))
            text_add(clean, " ");
        else if (ended)
            return "it goes on after a semicolon";
        else
            text_add_bytes(clean, at, (size_t)(end - at));
        depth += depth_step(*at);
    }
    return depth == 0 ? NULL : "its brackets do not match";
}

char *fragment_clean(const char *sql, struct error *error) {
    AUTO(text_free) struct text clean = {0};
    const char *problem = copy_tokens(sql, &clean);
    struct slice kept = slice_trimmed(text_string(&clean), text_string(&clean) + clean.size);

    if (problem || kept.size == 0) {
        error_set(error, ERROR_TABLE, "%s", problem ? problem : "it is empty");
        return NULL;
    }
    return must(strndup(kept.data, kept.size));
}

bool fragment_next_item(struct slice *list, struct slice *item) {
    if (!list->data)
        return false;

    const char *end = list->data + list->size;
    const char *at = list->data;
    for (int depth = 0; at && at < end && (depth > 0 || *at != ','); at = end_of_token(at))
        depth += depth_step(*at);
    bool last = !at || at >= end;
    *item = slice_trimmed(list->data, last ? end : at);
    *list = last ? (struct slice){0} : (struct slice){at + 1, (size_t)(end - at - 1)};
    return true;
}

/* Returns the name that a token spells, or NULL if it is none. */
static char *name_of(const char *start, const char *end) {
    bool quoted = *start == '"';
    struct text name = {0};

    if (!quoted && !is_word_byte(*start))
        return NULL;
    for (const char *at = start + quoted; at < end - quoted; at += *at == '"' ? 2 : 1)
        *text_extend(&name, 1) = (char)(quoted ? *at : tolower((unsigned char)*at));
    return text_take(&name);
}

bool fragment_names(const char *sql, const char *name) {
    for (const char *at = sql, *end = NULL; *at && (end = end_of_token(at)); at = end) {
        AUTO(free) char *found = name_of(at, end);
        if (found && strcmp(found, name) == 0)
            return true;
    }
    return false;
}

char *fragment_assignment(struct slice item, struct slice *value) {
    const char *end = item.size > 0 ? end_of_token(item.data) : NULL;

    if (!end)
        return NULL;
    struct slice rest = slice_trimmed(end, item.data + item.size);
    if (rest.size < 2 || *rest.data != '=')
        return NULL;
    *value = slice_trimmed(rest.data + 1, rest.data + rest.size);
    return name_of(item.data, end);
}
