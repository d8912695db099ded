/* The sorter writes sorted runs to one spool, and merges them all at once through a heap. */
#include "base/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio_ext.h>
#include <string.h>
#include <unistd.h>

enum {
    RUN_BYTES = 12 * 1024 * 1024
};

/* The unread part of a run, in bytes: some in the buffer, the rest in the spool. */
struct run {
    char *buffer;
    size_t at;
    size_t filled;
    size_t offset;
    size_t end;
};

struct sorter {
    size_t item_size;
    int (*compare)(const void *a, const void *b);
    FILE *spool;
    char *items;
    size_t count;
    size_t capacity;
    struct run *runs;
    size_t run_count;
};

static const char *folder(void) {
    const char *chosen = getenv("TMPDIR");

    return chosen && *chosen ? chosen : "/var/tmp";
}

static bool fail(struct error *error) {
    error_set(error, ERROR_SYSTEM, "could not use a temporary file in %s: %s", folder(),
              strerrordesc_np(errno));
    return error_hint(error, "Set TMPDIR to a folder that has room, and that this user may write to.");
}

FILE *spool_new(struct error *error) {
    AUTO(free) char *path = must_format("%s/outboxd.XXXXXX", folder());
    int descriptor = mkostemp(path, O_CLOEXEC);

    if (descriptor < 0) {
        fail(error);
        return NULL;
    }
    unlink(path);
    FILE *spool = must(fdopen(descriptor, "w+"));
    __fsetlocking(spool, FSETLOCKING_BYCALLER);
    return spool;
}

void spool_free(FILE *spool) {
    if (spool)
        (void)fclose(spool);
}

bool spool_check(FILE *spool, struct error *error) {
    return !ferror(spool) || fail(error);
}

bool spool_rewind(FILE *spool, struct error *error) {
    return spool_check(spool, error) && (fseeko(spool, 0, SEEK_SET) == 0 || fail(error));
}

struct sorter *sorter_new(size_t item_size, int (*compare)(const void *a, const void *b),
                          struct error *error) {
    FILE *spool = spool_new(error);

    if (!spool)
        return NULL;
    struct sorter *sorter = must_malloc(sizeof *sorter);
    *sorter =
        (struct sorter){item_size, compare, spool, must_malloc(RUN_BYTES), .capacity = RUN_BYTES / item_size};
    return sorter;
}

void sorter_free(struct sorter *sorter) {
    if (!sorter)
        return;
    spool_free(sorter->spool);
    free(sorter->items);
    free(sorter->runs);
    free(sorter);
}

static bool write_run(struct sorter *sorter, struct error *error) {
    size_t offset = sorter->run_count > 0 ? sorter->runs[sorter->run_count - 1].end : 0;

    qsort(sorter->items, sorter->count, sorter->item_size, sorter->compare);
    (void)fwrite(sorter->items, sorter->item_size, sorter->count, sorter->spool);
    sorter->runs = must_resize(sorter->runs, sorter->run_count + 1, sizeof *sorter->runs);
    sorter->runs[sorter->run_count++] =
        (struct run){.offset = offset, .end = offset + sorter->count * sorter->item_size};
    sorter->count = 0;
    return spool_check(sorter->spool, error);
}

bool sorter_add(struct sorter *sorter, const void *item, struct error *error) {
    if (sorter->count == sorter->capacity && !write_run(sorter, error))
        return false;
    memcpy(sorter->items + sorter->count++ * sorter->item_size, item, sorter->item_size);
    return true;
}

static bool refill(const struct sorter *sorter, struct run *run, size_t buffer_size, struct error *error) {
    run->at = 0;
    run->filled = LESSER(buffer_size, run->end - run->offset);
    ssize_t size = pread(fileno(sorter->spool), run->buffer, run->filled, (off_t)run->offset);
    run->offset += run->filled;
    return size == (ssize_t)run->filled || fail(error);
}

static bool precedes(const struct sorter *sorter, const struct run *a, const struct run *b) {
    return sorter->compare(a->buffer + a->at, b->buffer + b->at) < 0;
}

static void sift_down(struct sorter *sorter, size_t parent) {
    struct run *runs = sorter->runs;

    for (size_t child; (child = 2 * parent + 1) < sorter->run_count; parent = child) {
        child += child + 1 < sorter->run_count && precedes(sorter, &runs[child + 1], &runs[child]);
        if (!precedes(sorter, &runs[child], &runs[parent]))
            return;
        struct run lesser = runs[child];
        runs[child] = runs[parent];
        runs[parent] = lesser;
    }
}

bool sorter_drain(struct sorter *sorter, bool (*visit)(const void *item, void *context, struct error *error),
                  void *context, struct error *error) {
    if (sorter->count == 0)
        return true;
    if (!write_run(sorter, error) || !spool_rewind(sorter->spool, error))
        return false;

    size_t buffer_size = GREATER(sorter->capacity / sorter->run_count, 1) * sorter->item_size;
    sorter->items = must_resize(sorter->items, sorter->run_count, buffer_size);
    for (size_t i = sorter->run_count; i-- > 0;) {
        sorter->runs[i].buffer = sorter->items + i * buffer_size;
        if (!refill(sorter, &sorter->runs[i], buffer_size, error))
            return false;
        sift_down(sorter, i);
    }
    for (struct run *least = sorter->runs; sorter->run_count > 0; sift_down(sorter, 0)) {
        if (!visit(least->buffer + least->at, context, error))
            return false;
        least->at += sorter->item_size;
        if (least->at < least->filled)
            continue;
        if (least->offset == least->end)
            *least = sorter->runs[--sorter->run_count];
        else if (!refill(sorter, least, buffer_size, error))
            return false;
    }
    return true;
}
