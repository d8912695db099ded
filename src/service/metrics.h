/* metrics.h: the overview in Prometheus's text format. Label values are fixed words and the config's database
 * names, never anything from a table. A gauge that is unknown is left out. */
#pragma once

#include "base/text.h"
#include "service/overview.h"

void metrics_add(struct text *page, const struct overview *overview);
