/* Linked into builds for ThreadSanitizer. librdkafka uses C11 threads, which glibc implements without going
 * through the pthread functions that the sanitizer watches: a thread made that way crashes it, and a lock
 * taken that way orders nothing. These go through them. glibc's C11 types are its pthread types. */
#include "base/memory.h"

#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <threads.h>

const char *__tsan_default_suppressions(void);

/* The library is not instrumented, so the sanitizer sees neither the read-write locks under which it shares a
 * new object nor the atomic counts by which it knows that one is unused, and takes making and freeing for
 * races. Only the library's own calls are excused: outboxd uses no C11 threads, and its callbacks on the
 * library's threads stay watched. */
const char *__tsan_default_suppressions(void) {
    return "called_from_lib:librdkafka.so.1\n"
           "race:^mtx_init$\n"
           "race:^cnd_init$\n"
           "race:^mtx_destroy$\n"
           "race:^cnd_destroy$\n";
}

struct start {
    thrd_start_t function;
    void *argument;
};

static int outcome(int code) {
    return code == 0 ? thrd_success : code == ETIMEDOUT ? thrd_timedout : thrd_error;
}

static void *run(void *context) {
    struct start start = *(struct start *)context;

    free(context);
    return (void *)(intptr_t)start.function(start.argument);
}

int thrd_create(thrd_t *thread, thrd_start_t function, void *argument) {
    struct start *start = must_malloc(sizeof *start);

    *start = (struct start){function, argument};
    return outcome(pthread_create(thread, NULL, run, start));
}

int thrd_join(thrd_t thread, int *result) {
    void *value = NULL;
    int code = pthread_join(thread, &value);

    if (result)
        *result = (int)(intptr_t)value;
    return outcome(code);
}

void call_once(once_flag *flag, void (*function)(void)) {
    pthread_once((pthread_once_t *)flag, function);
}

int mtx_init(mtx_t *mutex, int type) {
    pthread_mutexattr_t attributes;

    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes,
                              type & mtx_recursive ? PTHREAD_MUTEX_RECURSIVE : PTHREAD_MUTEX_NORMAL);
    return outcome(pthread_mutex_init((pthread_mutex_t *)mutex, &attributes));
}

void mtx_destroy(mtx_t *mutex) {
    pthread_mutex_destroy((pthread_mutex_t *)mutex);
}

int mtx_lock(mtx_t *mutex) {
    return outcome(pthread_mutex_lock((pthread_mutex_t *)mutex));
}

int mtx_unlock(mtx_t *mutex) {
    return outcome(pthread_mutex_unlock((pthread_mutex_t *)mutex));
}

int cnd_init(cnd_t *condition) {
    return outcome(pthread_cond_init((pthread_cond_t *)condition, NULL));
}

void cnd_destroy(cnd_t *condition) {
    pthread_cond_destroy((pthread_cond_t *)condition);
}

int cnd_signal(cnd_t *condition) {
    return outcome(pthread_cond_signal((pthread_cond_t *)condition));
}

int cnd_broadcast(cnd_t *condition) {
    return outcome(pthread_cond_broadcast((pthread_cond_t *)condition));
}

int cnd_wait(cnd_t *condition, mtx_t *mutex) {
    return outcome(pthread_cond_wait((pthread_cond_t *)condition, (pthread_mutex_t *)mutex));
}

int cnd_timedwait(cnd_t *restrict condition, mtx_t *restrict mutex, const struct timespec *restrict until) {
    return outcome(pthread_cond_timedwait((pthread_cond_t *)condition, (pthread_mutex_t *)mutex, until));
}
