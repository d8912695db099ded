#include "pg/snapshot.h"

/* The form is xmin:xmax:running,running,... */
static uint32_t take_xid(const char **at) {
    char *end = NULL;
    uint32_t xid = (uint32_t)strtoull(*at, &end, 10);

    *at = *end ? end + 1 : end;
    return xid;
}

void snapshot_parse(struct snapshot *snapshot, const char *printed) {
    snapshot->xmin = take_xid(&printed);
    snapshot->xmax = take_xid(&printed);
    snapshot->running = must_resize(snapshot->running, strlen(printed) / 2 + 1, sizeof(uint32_t));
    for (snapshot->running_count = 0; *printed;)
        snapshot->running[snapshot->running_count++] = take_xid(&printed);
}

void snapshot_free(struct snapshot *snapshot) {
    free(snapshot->running);
    *snapshot = (struct snapshot){0};
}

bool snapshot_sees_end(const struct snapshot *snapshot, uint32_t xid) {
    for (size_t i = 0; i < snapshot->running_count; i++)
        if (snapshot->running[i] == xid)
            return false;
    return xid_precedes(xid, snapshot->xmax);
}
