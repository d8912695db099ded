/* outboxd's command line. */
#include "base/log.h"
#include "base/thread.h"
#include "service/service.h"

#include <getopt.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sysexits.h>

static const char help[] = "Usage: outboxd [-tv] [-c FILE]\n"
                           "Relay a PostgreSQL transactional outbox to Kafka.\n"
                           "\n"
                           "  -c, --config FILE  read FILE instead of " DEFAULT_CONFIG_PATH "\n"
                           "  -t, --test         check the configuration and exit, without connecting\n"
                           "  -v, --verbose      log debugging messages too\n"
                           "  -h, --help         print this and exit\n"
                           "      --version      print the version and exit\n"
                           "\n"
                           "The manual starts at outboxd(8).\n";

static const struct option options[] = {
    {"config", required_argument, NULL, 'c'}, {"test", no_argument, NULL, 't'},
    {"verbose", no_argument, NULL, 'v'},      {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},      {0},
};

static int wrong_usage(void) {
    (void)fputs("Try \"outboxd --help\".\n", stderr);
    return EX_USAGE;
}

static int test_config(const char *path) {
    struct error error;
    AUTO(settings_free) struct settings *settings = settings_load(path, &error);

    if (!settings) {
        log_error(LOG_ERR, NULL, &error);
        return EX_CONFIG;
    }
    printf("%s is valid\n", path);
    return EXIT_SUCCESS;
}

/* Each worker has its own connection to every broker. */
static void raise_descriptor_limit(void) {
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static void tune_allocator(void) {
    /* Events and their headers are freed by the thousand. Fast bins would hand that memory out again in
     * scattered pieces, at a cache miss each. */
    mallopt(M_MXFAST, 0);
    /* Left to itself, glibc raises both limits after a large event. Then each arena keeps its peak, and
     * threads come and go through many of them. */
    mallopt(M_MMAP_THRESHOLD, 4 * 1024 * 1024);
    mallopt(M_TRIM_THRESHOLD, 512 * 1024);
}

int main(int argc, char **argv) {
    const char *path = DEFAULT_CONFIG_PATH;
    bool test = false;
    bool verbose = false;

    for (int option = 0; (option = getopt_long(argc, argv, "c:tvh", options, NULL)) != -1;) {
        switch (option) {
        case 'c':
            path = optarg;
            break;
        case 't':
            test = true;
            break;
        case 'v':
            verbose = true;
            break;
        case 'h':
            (void)fputs(help, stdout);
            return EXIT_SUCCESS;
        case 'V':
            puts("outboxd " OUTBOXD_VERSION);
            return EXIT_SUCCESS;
        default:
            return wrong_usage();
        }
    }
    if (optind < argc) {
        (void)fprintf(stderr, "outboxd: unexpected argument \"%s\"; commands belong to outboxctl\n",
                      argv[optind]);
        return wrong_usage();
    }

    log_open("outboxd", verbose ? LOG_DEBUG : LOG_INFO);
    if (test)
        return test_config(path);
    raise_descriptor_limit();
    tune_allocator();
    threads_exit(service_run(path));
}
