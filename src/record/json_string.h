/* json_string.h: text as a JSON string, in the very bytes that Kafka Connect's JSON converter writes. A key
 * that is spelled otherwise goes to another partition, which rules out json-c. */
#pragma once

#include "base/text.h"

/* `utf8` is well-formed. NULL gives null. */
void json_string_add(struct text *out, struct slice utf8);
