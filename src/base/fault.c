#include "base/fault.h"

#include "base/clock.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>
#include <sys/queue.h>

enum {
    REMINDER_MS = 5 * 60 * 1000,
    /* A server that is restarting words its refusal in several ways; a new cause must still show. */
    NEW_WORDING_MS = 30 * 1000,
};

struct fault {
    TAILQ_ENTRY(fault) link;
    char *database;
    bool raised;
    struct error error;
    struct error logged;
    int64_t raised_ms;
    int64_t logged_ms;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, fault) raised = TAILQ_HEAD_INITIALIZER(raised);

struct fault *fault_new(const char *database) {
    struct fault *fault = must_calloc(1, sizeof *fault);

    fault->database = database ? must_strdup(database) : NULL;
    return fault;
}

/* Returns how long the fault lasted, or -1. */
static int64_t lower(struct fault *fault) {
    int64_t lasted_ms = -1;

    pthread_mutex_lock(&lock);
    if (fault->raised) {
        TAILQ_REMOVE(&raised, fault, link);
        fault->raised = false;
        lasted_ms = clock_ms() - fault->raised_ms;
    }
    pthread_mutex_unlock(&lock);
    return lasted_ms;
}

void fault_free(struct fault *fault) {
    if (!fault)
        return;
    lower(fault);
    free(fault->database);
    free(fault);
}

static bool is_news(const struct fault *fault, int64_t now_ms) {
    if (!fault->raised || fault->error.kind != fault->logged.kind)
        return true;
    bool reworded = strcmp(fault->error.message, fault->logged.message) != 0;
    bool new_remedy = strcmp(fault->error.hint, fault->logged.hint) != 0;
    return now_ms - fault->logged_ms >= (reworded && new_remedy ? NEW_WORDING_MS : REMINDER_MS);
}

void fault_raise(struct fault *fault, const struct error *error, const struct log_about *about) {
    struct log_about subject = about ? *about : (struct log_about){0};
    int64_t now_ms = clock_ms();

    pthread_mutex_lock(&lock);
    fault->error = *error;
    bool news = is_news(fault, now_ms);
    if (news) {
        fault->logged = *error;
        fault->logged_ms = now_ms;
    }
    if (!fault->raised) {
        TAILQ_INSERT_TAIL(&raised, fault, link);
        fault->raised = true;
        fault->raised_ms = now_ms;
    }
    pthread_mutex_unlock(&lock);

    subject.database = fault->database;
    if (news)
        log_error(LOG_ERR, &subject, error);
}

void fault_clear(struct fault *fault, const char *recovery) {
    int64_t lasted_ms = lower(fault);

    if (lasted_ms >= 0)
        log_write(LOG_NOTICE, ABOUT(.database = fault->database), "%s, after %" PRId64 " s", recovery,
                  (lasted_ms + 500) / 1000);
}

void faults_visit(void (*visit)(const struct fault_report *report, void *context), void *context) {
    const struct fault *fault = NULL;
    int64_t now_ms = clock_ms();

    pthread_mutex_lock(&lock);
    TAILQ_FOREACH (fault, &raised, link)
        visit(&(struct fault_report){fault->database, &fault->error, now_ms - fault->raised_ms}, context);
    pthread_mutex_unlock(&lock);
}
