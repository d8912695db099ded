/* findings.h: what `verify` found: counts, the first few events of each kind, and the command that mends. */
#pragma once

#include "base/spool.h"
#include "ctl/audit.h"
#include "ctl/command.h"

struct findings;

/* Lists up to `limit` events of each kind. */
struct findings *findings_new(size_t limit, struct error *error);
void findings_free(struct findings *findings);
DEFINE_AUTO(struct findings *, findings_free)

/* Keeps an event's names on disk, and gives the label by which they are found. Before any findings_add(). */
bool findings_label(struct findings *findings, struct slice id, struct slice aggregate_id, int64_t *label,
                    struct error *error);

/* An audit_reporter, whose context is the findings. */
void findings_add(enum finding finding, const struct audit_event *event, void *context);

bool findings_have_faults(const struct findings *findings);

/* Prints them, and adds them to `report`. */
bool findings_show(struct findings *findings, const struct ctl *ctl, const char *database,
                   json_object *report, struct error *error);
