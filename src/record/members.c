/* json-c reads each name and value, but not the object as a whole: its tree would clamp large integers
 * and cut names at a NUL, and costs allocations that plain strings do not need. */
#include "record/members.h"

#include <json-c/json.h>
#include <limits.h>

enum {
    DEEPEST = 256
};

enum place {
    PLACE_FIRST,
    PLACE_LATER,
    PLACE_END,
    PLACE_BROKEN,
};

struct members {
    json_tokener *tokener;
    struct text decoded; /* never moves during one object */
    const char *at;
    const char *end;
    enum place place;
};

DEFINE_AUTO(json_object *, json_object_put)

static json_tokener *tokener_new(void) {
    json_tokener *tokener = must(json_tokener_new_ex(DEEPEST));

    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT | JSON_TOKENER_ALLOW_TRAILING_CHARS);
    return tokener;
}

struct members *members_new(void) {
    struct members *members = must_calloc(1, sizeof *members);

    members->tokener = tokener_new();
    return members;
}

void members_free(struct members *members) {
    if (!members)
        return;
    json_tokener_free(members->tokener);
    text_free(&members->decoded);
    free(members);
}

static bool is_space(char c) {
    return c == ' ' || c == '\n' || c == '\t' || c == '\r';
}

static size_t skip_space(struct members *members) {
    while (members->at < members->end && is_space(*members->at))
        members->at++;
    return (size_t)(members->end - members->at);
}

static bool take(struct members *members, const char *token) {
    size_t size = strlen(token);

    if (skip_space(members) < size || memcmp(members->at, token, size) != 0)
        return false;
    members->at += size;
    return true;
}

static bool read_plain_string(struct members *members, size_t left, struct slice *value) {
    const char *start = members->at + 1;
    const char *quote = *members->at == '"' ? memchr(start, '"', left - 1) : NULL;

    if (!quote || memchr(start, '\\', (size_t)(quote - start)))
        return false;
    *value = (struct slice){start, (size_t)(quote - start)};
    members->at = quote + 1;
    return true;
}

static bool read_value(struct members *members, struct slice *value) {
    size_t left = skip_space(members);

    if (left == 0 || left > INT_MAX || *members->at == '\'')
        return false;
    if (read_plain_string(members, left, value))
        return true;

    json_tokener_reset(members->tokener);
    AUTO(json_object_put)
    json_object *parsed = json_tokener_parse_ex(members->tokener, members->at, (int)left);
    if (json_tokener_get_error(members->tokener) != json_tokener_success) {
        /* A reset keeps half of a surrogate pair, which would end up in the next event's header. */
        json_tokener_free(members->tokener);
        members->tokener = tokener_new();
        return false;
    }
    *value = (struct slice){members->at, json_tokener_get_parse_end(members->tokener)};
    members->at += value->size;
    while (is_space(value->data[value->size - 1]))
        value->size--;
    if (!parsed) {
        *value = (struct slice){0};
    } else if (json_object_is_type(parsed, json_type_string)) {
        value->size = (size_t)json_object_get_string_len(parsed);
        value->data =
            memcpy(text_extend(&members->decoded, value->size), json_object_get_string(parsed), value->size);
    }
    return true;
}

static void finish(struct members *members) {
    members->place = skip_space(members) == 0 ? PLACE_END : PLACE_BROKEN;
}

void members_start(struct members *members, struct slice json) {
    text_recycle(&members->decoded);
    /* No string is longer decoded than it is escaped. */
    text_extend(&members->decoded, json.size);
    text_truncate(&members->decoded, 0);
    members->at = json.data;
    members->end = json.data + json.size;
    if (skip_space(members) == 0 || take(members, "null"))
        finish(members);
    else
        members->place = take(members, "{") ? PLACE_FIRST : PLACE_BROKEN;
}

bool members_next(struct members *members, struct header *header) {
    if (members->place == PLACE_END || members->place == PLACE_BROKEN)
        return false;
    if (take(members, "}")) {
        finish(members);
        return false;
    }
    bool read = (members->place == PLACE_FIRST || take(members, ",")) && skip_space(members) > 0 &&
                *members->at == '"' && read_value(members, &header->name) && take(members, ":") &&
                read_value(members, &header->value);
    members->place = read ? PLACE_LATER : PLACE_BROKEN;
    return read;
}

bool members_valid(const struct members *members) {
    return members->place == PLACE_END;
}
