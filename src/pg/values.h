/* values.h: values on their way to and from PostgreSQL. No I/O. */
#pragma once

#include "base/text.h"

#include <endian.h>
#include <libpq-fe.h>
#include <stdint.h>

DEFINE_AUTO(PGresult *, PQclear)

/* Of a text result: NULL for NULL, 0 for NULL, and false for NULL. */
const char *pg_text(const PGresult *result, int row, int column);
int64_t pg_integer(const PGresult *result, int row, int column);
bool pg_boolean(const PGresult *result, int row, int column);

/* Of any result. */
struct slice pg_slice(const PGresult *result, int row, int column);

/* For SQL text; the caller frees. */
char *pg_quote_identifier(const char *name);
char *pg_quote_literal(const char *value);

/* Text for people, as a parameter that a server of this encoding is sure to take: printable, cut short after
 * `limit` bytes, and in ASCII unless the server has UTF-8. The caller frees. */
char *pg_storable(struct slice value, size_t limit, const char *server_encoding);

/* A number as a text parameter, alive until the end of the enclosing block. */
#define PG_NUMBER(value) pg_print_number((char[24]){0}, (value))
const char *pg_print_number(char buffer[static 24], int64_t value);

/* An int4, xid, int8 or timestamptz of a binary result; 0 for NULL. */
int64_t pg_binary_integer(const PGresult *result, int row, int column);

/* A one-dimensional array as a binary parameter. */
enum pg_type {
    PG_BYTEA = 17,
    PG_INT8 = 20,
    PG_TEXT = 25,
    PG_TID = 27,
    PG_XID = 28
};

struct pg_array {
    struct text bytes;
    uint32_t count;
};

/* Starts from a zeroed array, or empties a used one. */
void pg_array_start(struct pg_array *array, enum pg_type type);
void pg_array_add(struct pg_array *array, struct slice value);
void pg_array_add_int8(struct pg_array *array, int64_t value);
void pg_array_add_xid(struct pg_array *array, uint32_t value);

/* The parameters of one statement: Starts zeroed. */
enum {
    PG_MOST_PARAMETERS = 20
};

struct pg_parameters {
    struct pg_array arrays[PG_MOST_PARAMETERS];
    const char *values[PG_MOST_PARAMETERS];
    int sizes[PG_MOST_PARAMETERS];
    char numbers[PG_MOST_PARAMETERS][24];
    int count;
};

void pg_parameters_free(struct pg_parameters *parameters);
#define pg_parameters_free_at pg_parameters_free

/* Each adds the next parameter. Fill the arrays before pg_parameters_seal(). */
struct pg_array *pg_parameters_array(struct pg_parameters *parameters, enum pg_type type);
void pg_parameters_number(struct pg_parameters *parameters, int64_t value);
int pg_parameters_seal(struct pg_parameters *parameters);

/* For the initialiser of a struct pg_statement. */
#define PG_PARAMETERS(parameters)                                                                            \
    .count = pg_parameters_seal(parameters), .values = (parameters)->values, .sizes = (parameters)->sizes
