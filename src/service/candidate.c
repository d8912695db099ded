#include "service/candidate.h"

#include "base/clock.h"
#include "base/thread.h"

enum {
    READ_SECONDS = 10
};

struct reading {
    char *path;
    bool replaces;
    struct config config;
};

struct candidate {
    char *path;
    bool replaces;
    struct thread *thread;
    struct config config; /* that thread's, until it has finished */
};

static bool try_password_file(const struct secret *secret, struct error *error) {
    AUTO(secret_forget) char *password = secret->file ? secret_fetch(secret, error) : NULL;

    return password || !secret->file;
}

static bool try_password_files(const struct settings *settings, struct error *error) {
    for (size_t i = 0; i < settings->database_count; i++)
        if (!try_password_file(&settings->databases[i].password, error))
            return false;
    return try_password_file(&settings->kafka.password, error);
}

static void read_config(void *context) {
    struct reading *reading = context;
    struct config *config = &reading->config;

    config->settings = settings_load(reading->path, &config->error);
    if (!config->settings)
        return;
    if (!http_resolve(config->settings->metrics_listen, &config->metrics, &config->error) ||
        (reading->replaces && !try_password_files(config->settings, &config->error)))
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
    reading->replaces = candidate->replaces;
    if (thread_errand(read_config, reading_free, reading, clock_ms() + (int64_t)READ_SECONDS * 1000)) {
        candidate->config = reading->config;
        reading->config.settings = NULL;
        reading_free(reading);
        return;
    }
    error_set(&candidate->config.error, ERROR_SYSTEM, "could not read %s within %d s", candidate->path,
              READ_SECONDS);
    error_hint(&candidate->config.error,
               "Check its file system, the password files, and the host name in metrics.listen.");
}

struct candidate *candidate_read(const char *path, bool replaces) {
    struct candidate *candidate = must_calloc(1, sizeof *candidate);

    candidate->path = must_strdup(path);
    candidate->replaces = replaces;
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
