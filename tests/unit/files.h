/* files.h: files and configs for unit tests. The files live in memory and go with the test's process. */
#pragma once

#include "base/text.h"
#include "settings/settings.h"
#include "unit.h"

#include <sys/mman.h>
#include <unistd.h>

#define BYTES(literal) ((struct slice){literal, sizeof(literal) - 1})

#define assert_contains(text, part)                                                                          \
    ck_assert_msg(strstr(text, part), "expected <%s> in <%s>", (const char *)(part), (const char *)(text))

/* Returns its path. Each call replaces the file before. */
static inline char *file_with(struct slice content) {
    static char path[32];
    static int fd;

    if (fd)
        close(fd);
    fd = memfd_create("test", MFD_CLOEXEC);
    ck_assert_int_eq(write(fd, content.data, content.size), (ssize_t)content.size);
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return path;
}

static inline struct settings *settings_from(struct slice content) {
    struct error error;
    struct settings *settings = settings_load(file_with(content), &error);

    ck_assert_msg(settings, "%s, for:\n%.1000s", error.message, content.data);
    return settings;
}
