/* janitor.h: deletes published rows that are older than `retention`, on a thread and a connection of its own,
 * so that clearing years of history never delays an event. Any number of instances may run one. */
#pragma once

#include "settings/settings.h"

#include <stdint.h>

struct janitor;

/* NULL if `retention` is not set; the functions below take that too. `database` must outlive it. */
struct janitor *janitor_start(const struct database_settings *database);

/* Gives up at once on whatever it is doing. */
void janitor_free(struct janitor *janitor);

/* Rows deleted since its start. Any thread may ask. */
uint64_t janitor_pruned(const struct janitor *janitor);
