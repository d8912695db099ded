/* glob.h: a route's patterns. "*" stands for any characters and "?" for one; nothing else is special. */
#pragma once

#include "base/text.h"

/* Both are UTF-8. NULL counts as empty. */
bool glob_matches(const char *pattern, struct slice value);
