/* A start and a reload take the same way:
 *
 *     READING -> (DRAINING, if a relay runs) -> (STARTING, the first time) -> RUNNING -> READING ...
 *
 * A config that is refused goes from READING straight back to RUNNING, with the relay untouched. The old
 * relay has settled everything before the new one reads anything, so that a reload repeats and reorders
 * nothing. STOPPING may follow any phase. */
#include "service/service.h"

#include "base/clock.h"
#include "base/log.h"
#include "service/candidate.h"
#include "service/control.h"
#include "service/health.h"
#include "service/loop.h"
#include "service/metrics.h"
#include "service/signals.h"
#include "service/status_line.h"
#include "service/watchdog.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <sysexits.h>
#include <systemd/sd-daemon.h>

enum {
    READY_MS = 3000,
    DRAIN_MS = 4000,
    CHANGING_TICK_MS = 5,
    RUNNING_TICK_MS = 1000,
};

enum phase {
    PHASE_READING,
    PHASE_DRAINING,
    PHASE_STARTING,
    PHASE_RUNNING,
    PHASE_STOPPING,
};

struct service {
    const char *config_path;
    sd_event *loop;
    sd_event_source *tick;
    struct watchdog *watchdog;
    struct control *control;
    struct http *http;

    enum phase phase;
    int64_t started_ms;
    bool reload_wanted;
    struct candidate *candidate; /* while READING and DRAINING */
    struct settings *settings;   /* NULL, like the relay, until the first config is read */
    struct relay *relay;
    struct history history;
    char *status; /* as last sent */
};

static struct overview *take_overview(struct service *service) {
    return overview_take(&service->history, service->settings, service->relay);
}

static void send_status(struct service *service) {
    AUTO(text_free) struct text status = {0};

    if (service->phase == PHASE_STOPPING) {
        text_add(&status, "stopping: settling the events in flight");
    } else if (service->phase == PHASE_DRAINING) {
        text_add(&status, "reloading: settling the events in flight");
    } else if (service->phase == PHASE_RUNNING) {
        AUTO(overview_free) struct overview *overview = take_overview(service);
        status_line_add(&status, overview);
    }
    if (status.size == 0 || slice_equal(text_slice(&status), slice_of(service->status)))
        return;
    free(service->status);
    service->status = text_take(&status);
    sd_notifyf(false, "STATUS=%s", service->status);
}

static void enter(struct service *service, enum phase phase) {
    service->phase = phase;
    send_status(service);
    switch (phase) {
    case PHASE_READING:
        service->reload_wanted = false;
        service->candidate = candidate_read(service->config_path, service->relay != NULL);
        control_begin(service->control);
        if (service->relay)
            sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%" PRId64, clock_usec());
        break;
    case PHASE_DRAINING:
        relay_stop(service->relay, clock_ms() + DRAIN_MS);
        break;
    case PHASE_STARTING:
        break;
    case PHASE_RUNNING:
        sd_notify(false, "READY=1");
        break;
    case PHASE_STOPPING:
        sd_notify(false, "STOPPING=1");
        if (service->relay)
            relay_stop(service->relay, clock_ms() + DRAIN_MS);
        log_write(LOG_INFO, NULL, "stopping");
        break;
    }
}

static void start_relay(struct service *service, const char *verb) {
    struct settings *settings = TAKE(candidate_config(service->candidate)->settings);

    candidate_free(TAKE(service->candidate));
    log_write(LOG_INFO, NULL, "outboxd " OUTBOXD_VERSION " %s %s: %zu database%s, %zu worker%s", verb,
              service->config_path, settings->database_count, settings->database_count == 1 ? "" : "s",
              settings->workers, settings->workers == 1 ? "" : "s");
    control_listen(service->control, settings->control_socket);
    service->settings = settings;
    service->relay = relay_start(settings);
}

/* `error` is NULL for success. */
static void end_reload(struct service *service, const struct error *error) {
    struct reload_counts *reloads = &service->history.reloads;

    reloads->last_refused = error != NULL;
    reloads->refused += error != NULL;
    reloads->applied += error == NULL;
    enter(service, PHASE_RUNNING);
    control_answer(service->control, error);
}

static void refuse_config(struct service *service, struct error error) {
    candidate_free(TAKE(service->candidate));
    if (service->relay) {
        error_prefix(&error, "reload refused, carrying on as before");
        log_error(LOG_ERR, NULL, &error);
        end_reload(service, &error);
        return;
    }
    log_error(LOG_ERR, NULL, &error);
    sd_notifyf(false, "STATUS=%s", error.message);
    sd_event_exit(service->loop, error.kind == ERROR_CONFIG ? EX_CONFIG : EXIT_FAILURE);
}

/* Moving the web server is the last step that can fail, and the first that changes anything. */
static void judge_config(struct service *service, struct config *config) {
    if (!config->settings || !http_listen(service->http, &config->metrics, &config->error)) {
        refuse_config(service, config->error);
    } else if (service->relay) {
        enter(service, PHASE_DRAINING);
    } else {
        start_relay(service, "started with");
        enter(service, PHASE_STARTING);
    }
}

static void replace_relay(struct service *service) {
    history_add(&service->history, service->settings, service->relay);
    relay_free(service->relay);
    settings_free(service->settings);
    start_relay(service, "reloaded");
    end_reload(service, NULL);
}

static void advance(struct service *service) {
    switch (service->phase) {
    case PHASE_READING:
        if (candidate_config(service->candidate))
            judge_config(service, candidate_config(service->candidate));
        break;
    case PHASE_DRAINING:
        if (relay_stopped(service->relay))
            replace_relay(service);
        break;
    case PHASE_STARTING:
        if (relay_attempted(service->relay) || clock_ms() - service->started_ms >= READY_MS)
            enter(service, PHASE_RUNNING);
        break;
    case PHASE_RUNNING:
        if (service->reload_wanted)
            enter(service, PHASE_READING);
        else
            send_status(service);
        break;
    case PHASE_STOPPING:
        if (!service->relay || relay_stopped(service->relay))
            sd_event_exit(service->loop, EXIT_SUCCESS);
        break;
    }
}

static int on_tick(sd_event_source *tick, uint64_t usec UNUSED, void *context) {
    struct service *service = context;

    advance(service);
    loop_arm(tick,
             service->phase == PHASE_RUNNING && !service->reload_wanted ? RUNNING_TICK_MS : CHANGING_TICK_MS);
    return 0;
}

static void want_reload(void *context) {
    struct service *service = context;

    service->reload_wanted = true;
    loop_arm(service->tick, 0);
}

static int on_hangup(sd_event_source *source UNUSED, const struct signalfd_siginfo *info UNUSED,
                     void *context) {
    want_reload(context);
    return 0;
}

static int on_stop(sd_event_source *source UNUSED, int fd UNUSED, uint32_t events UNUSED, void *context) {
    struct service *service = context;

    enter(service, PHASE_STOPPING);
    /* A successor may be starting already, and needs the socket. */
    control_free(TAKE(service->control));
    loop_arm(service->tick, 0);
    return 0;
}

static unsigned add_verdict(struct text *body, bool good) {
    text_add(body, good ? "ok\n" : "");
    return good ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE;
}

static unsigned add_page(const char *path, struct text *body, void *context) {
    struct service *service = context;

    if (strcmp(path, "/livez") == 0) {
        const char *stuck = watchdog_stuck_thread(service->watchdog);
        if (stuck)
            text_format(body, "thread \"%s\" is stuck\n", stuck);
        return add_verdict(body, !stuck);
    }
    AUTO(overview_free) struct overview *overview = take_overview(service);
    if (strcmp(path, "/healthz") == 0)
        return add_verdict(body, health_judge(overview, body));
    if (strcmp(path, "/metrics") == 0) {
        metrics_add(body, overview);
        return MHD_HTTP_OK;
    }
    text_add(body, "outboxd serves /metrics, /healthz and /livez\n");
    return strcmp(path, "/") == 0 ? MHD_HTTP_OK : MHD_HTTP_NOT_FOUND;
}

static void service_free(struct service *service) {
    http_free(service->http);
    control_free(service->control);
    if (service->relay)
        relay_free(service->relay);
    settings_free(service->settings);
    candidate_free(service->candidate);
    watchdog_free(service->watchdog);
    history_free(&service->history);
    free(service->status);
    sd_event_source_disable_unref(service->tick);
    sd_event_unref(service->loop);
}

int service_run(const char *config_path) {
    struct service service = {.config_path = config_path, .started_ms = clock_ms()};

    loop_must(sd_event_new(&service.loop));
    signals_catch(service.loop, on_hangup, on_stop, &service);
    service.tick = loop_timer(service.loop, on_tick, &service);
    service.watchdog = watchdog_new(service.loop);
    service.control = control_new(service.loop, config_path, want_reload, &service);
    service.http = http_new(service.loop, add_page, &service);
    enter(&service, PHASE_READING);
    loop_arm(service.tick, 0);

    int status = sd_event_loop(service.loop);
    loop_must(status);
    service_free(&service);
    if (status == EXIT_SUCCESS)
        log_write(LOG_INFO, NULL, "stopped");
    return status;
}
