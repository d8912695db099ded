#include "ctl/output.h"

#include "base/clock.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

enum {
    MOST_COLUMNS = 16,
    REDRAW_MS = 100,
};

static bool as_json;
static int64_t progress_drawn_ms; /* 0 while there is no progress line */

void output_open(bool json) {
    as_json = json;
    /* Keeps stdout and stderr in order where they go to one file. */
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
}

__attribute__((format(printf, 1, 0))) static char *format_printable(const char *format, va_list arguments) {
    AUTO(free) char *raw = NULL;
    struct text printable = {0};

    if (vasprintf(&raw, format, arguments) < 0)
        must(NULL);
    text_add_printable(&printable, slice_of(raw), SIZE_MAX);
    return text_take(&printable);
}

static void write_line(FILE *stream, const char *line) {
    if (as_json && stream == stdout)
        return;
    progress_end();
    if (stream != stdout)
        (void)fflush(stdout);
    (void)fprintf(stream, "%s\n", line);
}

void output_line(const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    AUTO(free) char *line = format_printable(format, arguments);
    va_end(arguments);
    write_line(stdout, line);
}

void output_blank_line(void) {
    write_line(stdout, "");
}

void output_note(const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    AUTO(free) char *line = format_printable(format, arguments);
    va_end(arguments);
    write_line(stderr, line);
}

void output_error(const char *database, const struct error *error) {
    output_note("outboxctl: %s%s%s", database ? database : "", database ? ": " : "", error->message);
    if (error->hint[0])
        output_note("  %s", error->hint);
}

void output_json(json_object *document) {
    if (as_json)
        puts(json_object_to_json_string_ext(document, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                          JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(document);
}

json_object *json_of_text(const char *value) {
    AUTO(text_free) struct text valid = {0};

    if (!value)
        return NULL;
    for (struct slice rest = slice_of(value); rest.size > 0;) {
        size_t size = utf8_valid_size(rest);
        text_add_bytes(&valid, rest.data, size);
        if (size < rest.size)
            text_format(&valid, "\\x%02x", (unsigned char)rest.data[size++]);
        rest = (struct slice){rest.data + size, rest.size - size};
    }
    return must(json_object_new_string(text_string(&valid)));
}

json_object *json_of_error(const struct error *error) {
    json_object *object = must(json_object_new_object());

    json_set_text(object, "kind", error_kind_name(error->kind));
    json_set_text(object, "message", error->message);
    json_set_text(object, "hint", error->hint);
    return object;
}

void json_set_text(json_object *object, const char *key, const char *value) {
    json_object_object_add(object, key, json_of_text(value));
}

void json_set_integer(json_object *object, const char *key, int64_t value) {
    json_object_object_add(object, key, must(json_object_new_int64(value)));
}

void json_set_gauge(json_object *object, const char *key, int64_t value) {
    json_object_object_add(object, key, value < 0 ? NULL : must(json_object_new_int64(value)));
}

void json_set_boolean(json_object *object, const char *key, bool value) {
    json_object_object_add(object, key, must(json_object_new_boolean(value)));
}

json_object *json_set_array(json_object *object, const char *key) {
    json_object *array = must(json_object_new_array());

    json_object_object_add(object, key, array);
    return array;
}

json_object *json_append_object(json_object *array) {
    json_object *object = must(json_object_new_object());

    json_object_array_add(array, object);
    return object;
}

struct grid {
    size_t column_count;
    size_t widths[MOST_COLUMNS];
    bool right[MOST_COLUMNS];
    char **cells;
    size_t cell_count;
};

static size_t character_count(const char *utf8) {
    size_t count = 0;

    for (; *utf8; utf8++)
        count += ((unsigned char)*utf8 & 0xc0) != 0x80;
    return count;
}

struct grid *grid_new(const char *headings) {
    struct grid *grid = must_calloc(1, sizeof *grid);
    AUTO(free) char *copy = must_strdup(headings);

    for (char *rest = copy; rest && grid->column_count < MOST_COLUMNS;) {
        const char *heading = strsep(&rest, "|");
        bool right = *heading == '>';
        grid->right[grid->column_count++] = right;
        grid_cell(grid, "%s", heading + right);
    }
    return grid;
}

void grid_cell(struct grid *grid, const char *format, ...) {
    size_t *width = &grid->widths[grid->cell_count % grid->column_count];
    va_list arguments;

    va_start(arguments, format);
    char *cell = format_printable(format, arguments);
    va_end(arguments);
    *width = GREATER(*width, character_count(cell));
    grid->cells = must_resize(grid->cells, grid->cell_count + 1, sizeof *grid->cells);
    grid->cells[grid->cell_count++] = cell;
}

void grid_print(const struct grid *grid) {
    AUTO(text_free) struct text line = {0};

    for (size_t i = 0; i < grid->cell_count; i++) {
        size_t column = i % grid->column_count;
        int padding = (int)(grid->widths[column] - character_count(grid->cells[i]));
        text_format(&line, "%*s%s%*s  ", grid->right[column] ? padding : 0, "", grid->cells[i],
                    grid->right[column] ? 0 : padding, "");
        if (column + 1 < grid->column_count && i + 1 < grid->cell_count)
            continue;
        while (line.size > 0 && line.data[line.size - 1] == ' ')
            text_truncate(&line, line.size - 1);
        write_line(stdout, text_string(&line));
        text_truncate(&line, 0);
    }
}

void grid_free(struct grid *grid) {
    if (!grid)
        return;
    for (size_t i = 0; i < grid->cell_count; i++)
        free(grid->cells[i]);
    free(grid->cells);
    free(grid);
}

void progress_show(const char *what, int64_t done, int64_t total) {
    AUTO(text_free) struct text line = {0};

    if (clock_ms() - progress_drawn_ms < REDRAW_MS || !isatty(STDERR_FILENO))
        return;
    text_add_printable(&line, slice_of(what), 48);
    text_format(&line, ": %s", COUNT_TEXT(done));
    if (total > 0)
        text_format(&line, " of %s (%d%%)", COUNT_TEXT(total), (int)(100.0 * (double)done / (double)total));
    (void)fprintf(stderr, "\r%s\033[K", text_string(&line));
    progress_drawn_ms = clock_ms();
}

void progress_end(void) {
    if (progress_drawn_ms)
        (void)fputs("\r\033[K", stderr);
    progress_drawn_ms = 0;
}

const char *print_count(char buffer[static 32], int64_t count) {
    char digits[24];
    int size = snprintf(digits, sizeof digits, "%" PRId64, count);
    char *out = buffer;

    for (int i = 0; i < size; i++) {
        if (i > (count < 0) && (size - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits[i];
    }
    *out = '\0';
    return buffer;
}

const char *print_duration(char buffer[static 32], int64_t ms) {
    static const struct {
        int64_t ms;
        char letter;
    } units[] = {{86400000, 'd'}, {3600000, 'h'}, {60000, 'm'}, {1000, 's'}};

    for (size_t i = 0; i + 1 < COUNT_OF(units); i++) {
        if (ms >= units[i].ms) {
            (void)snprintf(buffer, 32, "%" PRId64 "%c %d%c", ms / units[i].ms, units[i].letter,
                           (int)(ms % units[i].ms / units[i + 1].ms), units[i + 1].letter);
            return buffer;
        }
    }
    (void)snprintf(buffer, 32, ms < 1000 ? "%" PRId64 "ms" : "%" PRId64 "s", ms < 1000 ? ms : ms / 1000);
    return buffer;
}
