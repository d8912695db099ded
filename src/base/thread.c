#include "base/thread.h"

#include "base/clock.h"
#include "base/log.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

enum {
    LONGEST_WAIT_USEC = 250 * 1000
};

struct thread {
    LIST_ENTRY(thread) link;
    pthread_t handle;
    char name[64];
    void (*run)(void *context);
    void *context;
    _Atomic int64_t beat_ms;
    _Atomic int64_t deadline_ms;
    atomic_bool finished;
};

struct errand {
    void (*run)(void *context);
    void (*abandon)(void *context);
    void *context;
    int bell;
    bool done;      /* both under `lock` */
    bool abandoned; /* whoever sets the second of them frees the errand */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, thread) threads = LIST_HEAD_INITIALIZER(threads);
static _Thread_local struct thread *current;

/* Like memory, these are not worth running without; the service manager starts us again. */
static void exhausted(const char *what, int code) {
    log_write(LOG_CRIT, NULL, "could not create %s: %s", what, strerrordesc_np(code));
    _exit(EXIT_FAILURE);
}

static pthread_t spawn(void *(*main)(void *), void *argument) {
    pthread_attr_t attributes;
    pthread_t handle;
    sigset_t all;

    sigfillset(&all);
    sigdelset(&all, SIGSEGV); /* or a sanitizer could not report it */
    pthread_attr_init(&attributes);
    pthread_attr_setsigmask_np(&attributes, &all);
    int code = pthread_create(&handle, &attributes, main, argument);
    pthread_attr_destroy(&attributes);
    if (code != 0)
        exhausted("a thread", code);
    return handle;
}

static void *thread_main(void *argument) {
    char short_name[16];

    current = argument;
    (void)snprintf(short_name, sizeof short_name, "%.15s", current->name);
    pthread_setname_np(pthread_self(), short_name);
    current->run(current->context);
    current->finished = true;
    return NULL;
}

struct thread *thread_start(const char *name, void (*run)(void *context), void *context) {
    struct thread *thread = must_malloc(sizeof *thread);

    *thread = (struct thread){.run = run, .context = context, .beat_ms = clock_ms(), .deadline_ms = NEVER};
    (void)snprintf(thread->name, sizeof thread->name, "%s", name);
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&threads, thread, link);
    pthread_mutex_unlock(&lock);
    thread->handle = spawn(thread_main, thread);
    return thread;
}

void thread_stop(struct thread *thread, int64_t deadline_ms) {
    if (deadline_ms < thread->deadline_ms)
        thread->deadline_ms = deadline_ms;
}

bool thread_finished(const struct thread *thread) {
    return thread->finished;
}

void thread_free(struct thread *thread) {
    if (!thread)
        return;
    if (thread->deadline_ms == NEVER)
        thread_stop(thread, clock_ms());
    pthread_join(thread->handle, NULL);
    pthread_mutex_lock(&lock);
    LIST_REMOVE(thread, link);
    pthread_mutex_unlock(&lock);
    free(thread);
}

bool thread_stopping(void) {
    return current && current->deadline_ms != NEVER;
}

bool thread_out_of_time(void) {
    return thread_stopping() && clock_ms() >= current->deadline_ms;
}

void thread_beat(void) {
    if (current)
        atomic_store_explicit(&current->beat_ms, clock_ms(), memory_order_relaxed);
}

bool thread_poll(struct pollfd *fds, nfds_t count, int64_t deadline_usec) {
    int64_t wait_usec = deadline_usec - clock_usec();

    thread_beat();
    for (nfds_t i = 0; i < count; i++)
        fds[i].revents = 0;
    if (wait_usec <= 0 || thread_out_of_time())
        return false;
    ppoll(fds, count, &(struct timespec){.tv_nsec = LESSER(wait_usec, LONGEST_WAIT_USEC) * 1000}, NULL);
    return true;
}

bool threads_find_stuck(int64_t limit_ms, char name[static 64]) {
    const struct thread *thread = NULL;

    pthread_mutex_lock(&lock);
    LIST_FOREACH (thread, &threads, link)
        if (!thread->finished && clock_ms() - thread->beat_ms > limit_ms) {
            memcpy(name, thread->name, sizeof thread->name);
            break;
        }
    pthread_mutex_unlock(&lock);
    return thread != NULL;
}

static void errand_free(struct errand *errand) {
    close(errand->bell);
    free(errand);
}

static void *errand_main(void *argument) {
    struct errand *errand = argument;

    errand->run(errand->context);
    pthread_mutex_lock(&lock);
    bool abandoned = errand->abandoned;
    errand->done = true;
    bell_ring(errand->bell);
    pthread_mutex_unlock(&lock);
    if (abandoned) {
        if (errand->abandon)
            errand->abandon(errand->context);
        errand_free(errand);
    }
    return NULL;
}

bool thread_errand(void (*run)(void *context), void (*abandon)(void *context), void *context,
                   int64_t deadline_ms) {
    struct errand *errand = must_malloc(sizeof *errand);

    *errand = (struct errand){.run = run, .abandon = abandon, .context = context, .bell = bell_new()};
    struct pollfd bell = {.fd = errand->bell, .events = POLLIN};
    pthread_t handle = spawn(errand_main, errand);
    while (!bell.revents && !thread_stopping() &&
           thread_poll(&bell, 1, deadline_ms == NEVER ? NEVER : deadline_ms * 1000))
        continue;

    pthread_mutex_lock(&lock);
    bool done = errand->done;
    errand->abandoned = true;
    pthread_mutex_unlock(&lock);
    if (!done) {
        pthread_detach(handle);
        return false;
    }
    pthread_join(handle, NULL); /* libraries free their share of a thread as it ends */
    errand_free(errand);
    return true;
}

_Noreturn void threads_exit(int status) {
#ifdef __SANITIZE_ADDRESS__
    __lsan_do_leak_check();
#endif
    _exit(status);
}

int bell_new(void) {
    int bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if (bell < 0)
        exhausted("an event descriptor", errno);
    return bell;
}

void bell_ring(int bell) {
    eventfd_write(bell, 1);
}

void bell_silence(int bell) {
    eventfd_t rings = 0;

    eventfd_read(bell, &rings);
}
