/* template.h: the syntax of templates and topic names. "${name}" stands for a value, and "$$" for "$". */
#pragma once

#include "base/text.h"

#define LONGEST_TOPIC 249

enum template_token {
    TEMPLATE_END,
    TEMPLATE_LITERAL,
    TEMPLATE_NAME,
    TEMPLATE_BROKEN, /* "${" with no name or no "}" */
};

/* Takes the next token off `*rest`; `text` points into the template. */
enum template_token template_next(const char **rest, struct slice *text);

bool topic_characters_valid(struct slice part);
bool topic_valid(struct slice topic);

#define TOPIC_RULE                                                                                           \
    "A topic's name has 1 to 249 of the characters a-z A-Z 0-9 . _ - and is not \".\" or \"..\"."
