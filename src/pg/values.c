#include "pg/values.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    ARRAY_LENGTH_AT = 12
};

const char *pg_text(const PGresult *result, int row, int column) {
    return PQgetisnull(result, row, column) ? NULL : PQgetvalue(result, row, column);
}

int64_t pg_integer(const PGresult *result, int row, int column) {
    return strtoll(PQgetvalue(result, row, column), NULL, 10);
}

bool pg_boolean(const PGresult *result, int row, int column) {
    return PQgetvalue(result, row, column)[0] == 't';
}

struct slice pg_slice(const PGresult *result, int row, int column) {
    size_t size = (size_t)PQgetlength(result, row, column);

    return (struct slice){size ? PQgetvalue(result, row, column) : pg_text(result, row, column), size};
}

int64_t pg_binary_integer(const PGresult *result, int row, int column) {
    struct slice value = pg_slice(result, row, column);
    uint64_t wide = 0;
    uint32_t narrow = 0;

    if (value.size == sizeof narrow) {
        memcpy(&narrow, value.data, sizeof narrow);
        return (int32_t)be32toh(narrow);
    }
    if (value.size == sizeof wide)
        memcpy(&wide, value.data, sizeof wide);
    return (int64_t)be64toh(wide);
}

/* libpq's own quoting needs a connection only to learn what every session here fixes: UTF-8, and
 * standard_conforming_strings. */
static char *quote(const char *value, char mark) {
    struct text quoted = {0};

    text_add_bytes(&quoted, &mark, 1);
    for (; *value; value++) {
        text_add_bytes(&quoted, value, 1);
        if (*value == mark)
            text_add_bytes(&quoted, value, 1);
    }
    text_add_bytes(&quoted, &mark, 1);
    return text_take(&quoted);
}

char *pg_quote_identifier(const char *name) {
    return quote(name, '"');
}

char *pg_quote_literal(const char *value) {
    return quote(value, '\'');
}

char *pg_storable(struct slice value, size_t limit, const char *server_encoding) {
    AUTO(text_free) struct text printable = {0};
    struct text ascii = {0};

    text_add_printable(&printable, value, limit);
    if (strcmp(server_encoding, "UTF8") == 0)
        return text_take(&printable);
    for (const char *at = text_string(&printable); *at; at++)
        text_format(&ascii, *at & 0x80 ? "\\x%02x" : "%c", (unsigned char)*at);
    return text_take(&ascii);
}

const char *pg_print_number(char buffer[static 24], int64_t value) {
    (void)snprintf(buffer, 24, "%" PRId64, value);
    return buffer;
}

void pg_array_start(struct pg_array *array, enum pg_type type) {
    /* Dimensions, a flag that the server works out for itself, element type, length, lower bound. */
    const uint32_t header[] = {htobe32(1), 0, htobe32(type), 0, htobe32(1)};

    array->count = 0;
    text_truncate(&array->bytes, 0);
    text_add_bytes(&array->bytes, header, sizeof header);
}

void pg_array_add(struct pg_array *array, struct slice value) {
    uint32_t size = htobe32(value.data ? (uint32_t)value.size : UINT32_MAX);
    uint32_t count = htobe32(++array->count);
    char *room = text_extend(&array->bytes, sizeof size + value.size);

    memcpy(room, &size, sizeof size);
    if (value.data)
        memcpy(room + sizeof size, value.data, value.size);
    memcpy(array->bytes.data + ARRAY_LENGTH_AT, &count, sizeof count);
}

void pg_array_add_int8(struct pg_array *array, int64_t value) {
    uint64_t bytes = htobe64((uint64_t)value);

    pg_array_add(array, (struct slice){(const char *)&bytes, sizeof bytes});
}

void pg_array_add_xid(struct pg_array *array, uint32_t value) {
    uint32_t bytes = htobe32(value);

    pg_array_add(array, (struct slice){(const char *)&bytes, sizeof bytes});
}

void pg_parameters_free(struct pg_parameters *parameters) {
    for (int i = 0; i < parameters->count; i++)
        text_free(&parameters->arrays[i].bytes);
}

struct pg_array *pg_parameters_array(struct pg_parameters *parameters, enum pg_type type) {
    struct pg_array *array = &parameters->arrays[parameters->count++];

    pg_array_start(array, type);
    return array;
}

void pg_parameters_number(struct pg_parameters *parameters, int64_t value) {
    int at = parameters->count++;

    parameters->values[at] = pg_print_number(parameters->numbers[at], value);
}

int pg_parameters_seal(struct pg_parameters *parameters) {
    for (int i = 0; i < parameters->count; i++)
        if (parameters->arrays[i].bytes.data) {
            parameters->values[i] = parameters->arrays[i].bytes.data;
            parameters->sizes[i] = (int)parameters->arrays[i].bytes.size;
        }
    return parameters->count;
}
