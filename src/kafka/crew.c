#include "kafka/crew.h"

#include "base/clock.h"
#include "kafka/worker.h"

enum {
    CLIENTS_END_MS = 200
};

struct crew crew_start(const struct settings *settings) {
    struct crew crew = {
        .cluster = cluster_start(&settings->kafka),
        .workers = must_calloc(settings->workers, sizeof(struct worker *)),
        .mailboxes = must_calloc(settings->workers, sizeof(struct mailbox *)),
        .worker_count = settings->workers,
    };

    for (size_t i = 0; i < crew.worker_count; i++) {
        crew.workers[i] = worker_start(&settings->kafka, crew.cluster, i);
        crew.mailboxes[i] = worker_mailbox(crew.workers[i]);
    }
    return crew;
}

void crew_free(struct crew *crew) {
    for (size_t i = 0; i < crew->worker_count; i++)
        worker_free(crew->workers[i]);
    cluster_free(crew->cluster);
    clients_await(clock_ms() + CLIENTS_END_MS);
    free(crew->workers);
    free(crew->mailboxes);
}
