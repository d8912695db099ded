/* syntax.h: from the config's text to libconfig's tree, without libconfig's silent failures. */
#pragma once

#include "base/error.h"

#include <libconfig.h>

/* Changes `text`. On failure, `line` says where; the error never quotes the text. */
bool syntax_parse(char *text, config_t *config, unsigned *line, struct error *error);
