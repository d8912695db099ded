#include "settings/textfile.h"

#include "base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <unistd.h>

void textfile_forget(struct text *text) {
    if (text->data)
        explicit_bzero(text->data, text->size);
    text_free(text);
}

/* All the room is taken at once: a buffer that grows would leave copies of a password behind. */
static int read_to_end(int fd, size_t limit, int64_t deadline_ms, struct text *text) {
    struct pollfd input = {.fd = fd, .events = POLLIN};
    char *room = text_extend(text, limit + 1);

    text_truncate(text, 0);
    while (thread_poll(&input, 1, deadline_ms * 1000)) {
        if (!input.revents)
            continue;
        ssize_t size = read(fd, room + text->size, limit + 1 - text->size);
        if (size < 0 && errno != EAGAIN && errno != EINTR)
            return errno;
        if (size == 0)
            return 0;
        text_extend(text, (size_t)GREATER(size, 0));
        if (text->size > limit)
            return EFBIG;
    }
    return ETIMEDOUT;
}

static bool starts_with(const struct text *text, const char *mark) {
    return strncmp(text_string(text), mark, strlen(mark)) == 0;
}

static bool convert_utf16(struct text *text) {
    struct text utf8 = {0};
    char *in = text->data;
    size_t in_left = text->size;
    size_t out_left = 2 * in_left;
    char *out = text_extend(&utf8, out_left);
    iconv_t converter = iconv_open("UTF-8", "UTF-16");

    bool opened = (intptr_t)converter != -1;
    bool converted = opened && iconv(converter, &in, &in_left, &out, &out_left) != SIZE_MAX;
    if (opened)
        iconv_close(converter);
    text_truncate(&utf8, utf8.size - out_left);
    textfile_forget(text);
    *text = utf8;
    return converted;
}

static void unify_line_ends(struct text *text) {
    char *data = text->data;
    size_t size = 0;

    for (size_t at = starts_with(text, "\xef\xbb\xbf") ? 3 : 0; at < text->size; at++) {
        if (data[at] != '\r')
            data[size++] = data[at];
        else if (data[at + 1] != '\n')
            data[size++] = '\n';
    }
    explicit_bzero(data + size, text->size - size);
    text_truncate(text, size);
}

int textfile_read(int fd, size_t limit, int64_t deadline_ms, struct text *text) {
    int code = read_to_end(fd, limit, deadline_ms, text);

    if (code != 0)
        return code;
    if ((starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff")) && !convert_utf16(text))
        return EILSEQ;
    if (strlen(text_string(text)) != text->size)
        return EILSEQ;
    unify_line_ends(text);
    return 0;
}

int textfile_load(const char *path, size_t limit, int64_t deadline_ms, struct text *text) {
    /* Without O_NONBLOCK, a pipe that has no writer would block past any deadline. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

    if (fd < 0)
        return errno;
    int code = textfile_read(fd, limit, deadline_ms, text);
    close(fd);
    return code;
}

const char *textfile_strerror(int code) {
    if (code == EILSEQ)
        return "it is not text in UTF-8, or in UTF-16 with a byte-order mark";
    return code == ETIMEDOUT ? "it did not end in time" : strerrordesc_np(code);
}
