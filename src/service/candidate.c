#include "service/candidate.h"

#include "base/clock.h"
#include "base/thread.h"

enum {
    READ_SECONDS = 10
};

struct reading {
    char *path;
    struct config config;
};

struct candidate {
    char *path;
    struct thread *thread;
    struct config config; /* that thread's, until it has finished */
};

static void read_config(void *context) {
    struct reading *reading = context;
    struct config *config = &reading->config;

    config->settings = settings_load(reading->path, &config->error);
    if (config->settings && !http_resolve(config->settings->metrics_listen, &config->metrics, &config->error))
        settings_free(TAKE(config->settings));
}

static void reading_free(void *context) {
    struct reading *reading = context;

    settings_free(reading->config.settings);
    free(reading->path);
    free(reading);
}

static void read_in_time(void *context) {
    struct candidate *candidate = context;
    struct reading *reading = must_calloc(1, sizeof *reading);

    reading->path = must_strdup(candidate->path);
    if (thread_errand(read_config, reading_free, reading, clock_ms() + (int64_t)READ_SECONDS * 1000)) {
        candidate->config = reading->config;
        reading->config.settings = NULL;
        reading_free(reading);
        return;
    }
    error_set(&candidate->config.error, ERROR_SYSTEM, "could not read %s within %d s", candidate->path,
              READ_SECONDS);
    error_hint(&candidate->config.error, "Check its file system, and the host name in metrics.listen.");
}

struct candidate *candidate_read(const char *path) {
    struct candidate *candidate = must_calloc(1, sizeof *candidate);

    candidate->path = must_strdup(path);
    candidate->thread = thread_start("config", read_in_time, candidate);
    return candidate;
}

struct config *candidate_config(struct candidate *candidate) {
    return thread_finished(candidate->thread) ? &candidate->config : NULL;
}

void candidate_free(struct candidate *candidate) {
    if (!candidate)
        return;
    thread_free(candidate->thread);
    settings_free(candidate->config.settings);
    free(candidate->path);
    free(candidate);
}
