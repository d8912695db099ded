#include "source/reader.h"

#include "base/clock.h"
#include "base/thread.h"
#include "source/session.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/random.h>

enum {
    SILENCE_MS = 10 * 1000,
    FIRST_STATEMENTS_MS = 3000,
    SHORTEST_REST_MS = 50,
    LONGEST_REST_MS = 2000,
    RATE_MS = 1000,
};

struct reader {
    struct thread *thread;
    char *instance_id;
    int bell;
    _Atomic int64_t stop_ms;
    pthread_mutex_t lock;
    struct flow_status shown; /* under `lock` */

    /* This thread only. */
    struct post post;
    int64_t rate_ms;
    uint64_t rate_events;
};

static void forget_gauges(struct flow_status *status) {
    status->pending = status->oldest_pending_ms = status->held_aggregates = status->slot_lag_bytes = -1;
    status->shards_owned = 0;
}

static void show_status(struct reader *reader) {
    struct flow_status *status = &reader->post.status;
    int64_t lapse_ms = clock_ms() - reader->rate_ms;

    status->totals = reader->post.flow->totals;
    if (lapse_ms >= RATE_MS) {
        status->events_per_second =
            (double)(status->totals.events - reader->rate_events) * 1000 / (double)lapse_ms;
        reader->rate_ms += lapse_ms;
        reader->rate_events = status->totals.events;
    }
    pthread_mutex_lock(&reader->lock);
    reader->shown = *status;
    pthread_mutex_unlock(&reader->lock);
}

static bool serve(struct reader *reader, struct error *error) {
    AUTO(session_free) struct session *session = session_open(&reader->post, error);

    while (session && !session_is_over(session)) {
        if (thread_stopping())
            session_stop(session, reader->stop_ms);
        if (!session_step(session, error))
            return false;
        show_status(reader);
    }
    return session != NULL;
}

static void rest(struct reader *reader, int64_t rest_ms) {
    struct pollfd bell = {.fd = reader->bell, .events = POLLIN};
    int64_t deadline_usec = clock_usec() + rest_ms * 1000;

    do {
        flow_collect(reader->post.flow, &(struct events){0});
        show_status(reader);
    } while (!thread_stopping() && thread_poll(&bell, 1, deadline_usec));
}

/* A server that lets us in and falls silent at once is probably at work that it cannot interrupt, such as
 * printing a huge value. */
static bool fell_silent_at_once(const struct post *post, const struct error *error, int64_t lasted_ms) {
    return post->status.connected && error->kind == ERROR_DATABASE_CONNECTION &&
           lasted_ms >= post->silence_ms && lasted_ms < post->silence_ms + FIRST_STATEMENTS_MS;
}

static void run(void *context) {
    struct reader *reader = context;
    struct post *post = &reader->post;
    int64_t rest_ms = 0;

    while (!thread_stopping()) {
        int64_t began_ms = clock_ms();
        int64_t silence_ms = post->silence_ms;
        struct error error;

        if (!serve(reader, &error)) {
            if (fell_silent_at_once(post, &error, clock_ms() - began_ms))
                post_be_more_patient(post);
            post_fail(post, &error);
            post->status.connected &= error.kind != ERROR_DATABASE_CONNECTION;
        }
        if (post->silence_ms == silence_ms && clock_ms() - began_ms > silence_ms)
            post->silence_ms = SILENCE_MS;
        forget_gauges(&post->status);
        bool was_brief = clock_ms() - began_ms < LONGEST_REST_MS;
        rest_ms = was_brief ? LESSER(2 * rest_ms + SHORTEST_REST_MS, LONGEST_REST_MS) : 0;
        rest(reader, rest_ms);
    }
    post->status.state = FLOW_STOPPED;
    show_status(reader);
}

struct reader *reader_start(const struct settings *settings, const struct database_settings *database,
                            struct cluster *cluster, struct flow *flow) {
    struct reader *reader = must_malloc(sizeof *reader);
    AUTO(free) char *name = must_format("reader %s", database->name);
    uint64_t random = 0;

    while (getrandom(&random, sizeof random, 0) != sizeof random)
        continue;
    *reader = (struct reader){.instance_id = must_format("%016" PRIx64, random),
                              .bell = lanes_bell(flow->lanes),
                              .stop_ms = NEVER,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .rate_ms = clock_ms()};
    reader->post = (struct post){.database = database,
                                 .instance_id = reader->instance_id,
                                 .most_event_bytes = client_most_event_bytes(&settings->kafka),
                                 .cluster = cluster,
                                 .flow = flow,
                                 .fault = fault_new(database->name),
                                 .silence_ms = SILENCE_MS};
    forget_gauges(&reader->post.status);
    reader->shown = reader->post.status;
    reader->thread = thread_start(name, run, reader);
    return reader;
}

void reader_free(struct reader *reader) {
    if (!reader)
        return;
    reader_stop(reader, clock_ms());
    thread_free(reader->thread);
    fault_free(reader->post.fault);
    free(reader->instance_id);
    free(reader);
}

void reader_status(struct reader *reader, struct flow_status *status) {
    pthread_mutex_lock(&reader->lock);
    *status = reader->shown;
    pthread_mutex_unlock(&reader->lock);
}

void reader_stop(struct reader *reader, int64_t deadline_ms) {
    if (deadline_ms < reader->stop_ms)
        reader->stop_ms = deadline_ms;
    thread_stop(reader->thread, deadline_ms);
    bell_ring(reader->bell);
}

bool reader_stopped(const struct reader *reader) {
    return thread_finished(reader->thread);
}
