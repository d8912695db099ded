#include "service/signals.h"

#include "base/memory.h"
#include "base/thread.h"
#include "service/loop.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

static const struct itimerval last_moment = {.it_value = {.tv_sec = 4, .tv_usec = 750000}};

static int stop_bell = -1;
static volatile sig_atomic_t stopping;

static void on_stop(int number UNUSED) {
    if (stopping)
        return;
    stopping = 1;
    /* NOLINTBEGIN(bugprone-signal-handler,cert-sig30-c): each is a bare system call. */
    setitimer(ITIMER_REAL, &last_moment, NULL);
    bell_ring(stop_bell);
    /* NOLINTEND(bugprone-signal-handler,cert-sig30-c) */
}

/* Leaving at any moment loses nothing: what is not settled is still in PostgreSQL. */
static void on_alarm(int number UNUSED) {
    if (stopping)
        _exit(EXIT_SUCCESS);
}

static void handle(int number, void (*handler)(int number)) {
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
}

void signals_catch(sd_event *loop, sd_event_signal_handler_t reload, sd_event_io_handler_t stop,
                   void *context) {
    sd_event_source *source = NULL;
    sigset_t blocked;

    stop_bell = bell_new();
    handle(SIGPIPE, SIG_IGN);
    handle(SIGCHLD, SIG_DFL); /* inherited as ignored, it would hide a password_command's exit status */
    handle(SIGALRM, on_alarm);
    handle(SIGTERM, on_stop);
    handle(SIGINT, on_stop);
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGHUP);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);

    loop_must(sd_event_add_signal(loop, NULL, SIGHUP, reload, context));
    loop_must(sd_event_add_io(loop, &source, stop_bell, EPOLLIN, stop, context));
    loop_must(sd_event_source_set_enabled(source, SD_EVENT_ONESHOT));
    loop_must(sd_event_source_set_floating(source, true));
    sd_event_source_unref(source);
}
