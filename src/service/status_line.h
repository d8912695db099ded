/* status_line.h: the one line that `systemctl status` shows. Its length does not grow with the databases. */
#pragma once

#include "base/text.h"
#include "service/overview.h"

/* For example: "1200 events/s, 35 pending, 1 aggregate held; paused: crm; shop: could not connect ...". */
void status_line_add(struct text *line, const struct overview *overview);
