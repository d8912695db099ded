#include "settings/template.h"

enum template_token template_next(const char **rest, struct slice *text) {
    const char *start = *rest;

    if (start[0] == '\0')
        return TEMPLATE_END;
    if (start[0] == '$' && start[1] == '{') {
        *text = (struct slice){start + 2, strcspn(start + 2, "{}")};
        if (text->size == 0 || text->data[text->size] != '}')
            return TEMPLATE_BROKEN;
        *rest += text->size + 3;
        return TEMPLATE_NAME;
    }
    bool escape = start[0] == '$' && start[1] == '$';
    *text = (struct slice){start, escape ? 1 : 1 + strcspn(start + 1, "$")};
    *rest += escape ? 2 : text->size;
    return TEMPLATE_LITERAL;
}

bool topic_characters_valid(struct slice part) {
    for (size_t i = 0; i < part.size; i++) {
        char c = part.data[i];
        if (!(c >= 'a' && c <= 'z') && !(c >= 'A' && c <= 'Z') && !(c >= '0' && c <= '9') && c != '.' &&
            c != '_' && c != '-')
            return false;
    }
    return true;
}

bool topic_valid(struct slice topic) {
    return topic.size > 0 && topic.size <= LONGEST_TOPIC && topic_characters_valid(topic) &&
           !slice_equal(topic, slice_of(".")) && !slice_equal(topic, slice_of(".."));
}
