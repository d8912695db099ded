/* thread.h: threads that prove that they are cycling, and that can be told to give up.
 *
 * Every wait of such a thread goes through thread_poll(), so that waiting on a dead server is not a
 * hang, and ends when the thread's time is up. Threads started here take no signals. */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

struct thread;

/* The kernel keeps the first 15 bytes of `name`. */
struct thread *thread_start(const char *name, void (*run)(void *context), void *context);

/* Asks it to finish what it is doing; from `deadline_ms` on, its waits fail at once. */
void thread_stop(struct thread *thread, int64_t deadline_ms);
bool thread_finished(const struct thread *thread);

/* Stops it, if nobody has, and waits for it. */
void thread_free(struct thread *thread);

/* About the calling thread. Both are false in a thread that was not started here. */
bool thread_stopping(void);
bool thread_out_of_time(void);

/* Waits for one of `fds`, but never for long: call it in a loop. Returns false, without waiting, once
 * `deadline_usec` has passed or the thread is out of time. */
bool thread_poll(struct pollfd *fds, nfds_t count, int64_t deadline_usec);

/* Says that the calling thread is cycling, for loops that wait inside a library. */
void thread_beat(void);

/* Copies the name of a thread that has not cycled for `limit_ms`, if there is one. */
bool threads_find_stuck(int64_t limit_ms, char name[static 64]);

/* Runs a call that may block for ever, such as a name lookup, on a thread of its own. Returns true when
 * `run` has finished. Returns false at `deadline_ms`, or when the caller is told to stop; `context`
 * then belongs to `abandon`, which is called after `run`. */
bool thread_errand(void (*run)(void *context), void (*abandon)(void *context), void *context,
                   int64_t deadline_ms);

/* Ends the process without exit handlers, which would free a library's state under a thread that was given up
 * on. Flush any output first. */
_Noreturn void threads_exit(int status);

/* A descriptor that one thread waits on and others make readable. */
int bell_new(void);
void bell_ring(int bell);
void bell_silence(int bell);
