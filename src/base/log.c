#include "base/log.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

enum {
    LINE_BYTES = 2048,
    MOST_FIELDS = 7
};

static const char *identifier = "outboxd";
static bool to_journal;
static int least_priority = LOG_INFO;

/* Children inherit the variable with their stderr pointing elsewhere, hence the comparison. */
static bool stderr_is_journal(void) {
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;

    if (!stream || fstat(STDERR_FILENO, &status) != 0)
        return false;
    AUTO(free) char *actual = must_format("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return strcmp(stream, actual) == 0;
}

void log_open(const char *program, int priority) {
    identifier = program;
    to_journal = stderr_is_journal();
    least_priority = priority;
}

static void send_to_journal(int priority, const struct log_about *about, const char *message_id,
                            const char *line) {
    const char level[] = {(char)('0' + priority), '\0'};
    const char *fields[MOST_FIELDS][2] = {
        {"MESSAGE=", line},
        {"PRIORITY=", level},
        {"SYSLOG_IDENTIFIER=", identifier},
        {"MESSAGE_ID=", message_id},
        {"OUTBOXD_DATABASE=", about->database},
        {"OUTBOXD_TOPIC=", about->topic},
        {"OUTBOXD_EVENT_ID=", about->event_id},
    };
    struct iovec entry[MOST_FIELDS];
    int count = 0;

    for (size_t i = 0; i < MOST_FIELDS; i++) {
        struct text field = {0};
        if (!fields[i][1])
            continue;
        text_add(&field, fields[i][0]);
        text_add_printable(&field, slice_of(fields[i][1]), LINE_BYTES);
        entry[count++] = (struct iovec){field.data, field.size};
    }
    sd_journal_sendv(entry, count);
    while (count > 0)
        free(entry[--count].iov_base);
}

static void send_to_stderr(int priority, const char *line) {
    static const char *const levels[] = {"error",   "error",  "error", "error",
                                         "warning", "notice", "info",  "debug"};
    AUTO(text_free) struct text printable = {0};
    struct timespec now;
    struct tm utc;
    char stamp[32];

    clock_gettime(CLOCK_REALTIME, &now);
    (void)strftime(stamp, sizeof stamp, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    text_add_printable(&printable, slice_of(line), LINE_BYTES);
    (void)fprintf(stderr, "%s.%03ldZ %s: %s\n", stamp, now.tv_nsec / 1000000, levels[priority],
                  text_string(&printable));
}

static void send_line(int priority, const struct log_about *about, const char *message_id,
                      const char *message) {
    AUTO(text_free) struct text line = {0};

    if (about && about->database)
        text_format(&line, "%s: ", about->database);
    text_add(&line, message);
    if (to_journal)
        send_to_journal(priority, about ? about : ABOUT(0), message_id, text_string(&line));
    else
        send_to_stderr(priority, text_string(&line));
}

void log_write(int priority, const struct log_about *about, const char *format, ...) {
    char message[LINE_BYTES];
    va_list arguments;

    if (priority > least_priority)
        return;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    send_line(priority, about, NULL, message);
}

void log_error(int priority, const struct log_about *about, const struct error *error) {
    if (priority > least_priority)
        return;
    AUTO(free) char *message = must_format("%s%s%s", error->message, error->hint[0] ? ". " : "", error->hint);
    send_line(priority, about, error_kind_message_id(error->kind), message);
}
