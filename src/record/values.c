#include "record/values.h"

#include "record/encoding.h"
#include "record/json_string.h"
#include "settings/nearest.h"
#include "settings/template.h"

struct values {
    const struct shape *shape;
    struct encoding *encoding;
    bool utf8;
    const struct slice *row;
    struct text *converted; /* by column; empty until this row's value is asked for */
    bool any_converted;
};

struct values *values_new(const struct shape *shape, struct error *error) {
    struct encoding *encoding = encoding_new(shape->encoding, error);

    if (!encoding)
        return NULL;
    struct values *values = must_malloc(sizeof *values);
    *values = (struct values){.shape = shape,
                              .encoding = encoding,
                              .utf8 = encoding_is_utf8(encoding),
                              .converted = must_calloc(shape->column_count, sizeof(struct text))};
    return values;
}

void values_free(struct values *values) {
    if (!values)
        return;
    for (size_t i = 0; i < values->shape->column_count; i++)
        text_free(&values->converted[i]);
    free(values->converted);
    encoding_free(values->encoding);
    free(values);
}

void values_start(struct values *values, const struct slice *row) {
    values->row = row;
    for (size_t i = 0; values->any_converted && i < values->shape->column_count; i++)
        text_recycle(&values->converted[i]);
    values->any_converted = false;
}

static void add_hex(struct text *text, struct slice bytes) {
    text_add(text, "\\x");
    char *out = text_extend(text, 2 * bytes.size);
    for (size_t i = 0; i < bytes.size; i++) {
        *out++ = "0123456789abcdef"[(unsigned char)bytes.data[i] >> 4];
        *out++ = "0123456789abcdef"[bytes.data[i] & 15];
    }
}

static bool is_bytea(const struct values *values, size_t column) {
    return column != NO_COLUMN && values->shape->columns[column].kind == COLUMN_BYTEA;
}

bool values_text(struct values *values, size_t column, struct slice *text, struct error *error) {
    *text = column == NO_COLUMN ? (struct slice){0} : values->row[column];
    if (!text->data || (values->utf8 && !is_bytea(values, column)))
        return true;

    struct text *converted = &values->converted[column];
    values->any_converted = true;
    if (converted->size == 0 && is_bytea(values, column)) {
        add_hex(converted, *text);
    } else if (converted->size == 0 && !encoding_to_utf8(values->encoding, *text, converted)) {
        error_set(error, ERROR_EVENT_HELD, "column \"%s\" has bytes with no UTF-8 form in the encoding %s",
                  values->shape->columns[column].name, values->shape->encoding);
        return error_hint(error, "Correct the row (under poll only), or skip the event.");
    }
    *text = text_slice(converted);
    return true;
}

bool values_bytes(struct values *values, size_t column, struct slice *bytes, struct error *error) {
    if (!is_bytea(values, column))
        return values_text(values, column, bytes, error);
    *bytes = values->row[column];
    return true;
}

bool shape_require(const struct shape *shape, enum role role, struct error *error) {
    if (shape->roles[role] != NO_COLUMN)
        return true;
    error_set(error, ERROR_TABLE, "the table has no %s column", role_name(role));
    return error_hint(error,
                      "Name it in the config, with columns = { %s = \"...\"; }; or write routes that do "
                      "without it, such as routes = ( { topic = \"events\"; } );",
                      role_name(role));
}

static bool strip_suffix(struct slice *name, const char *suffix) {
    size_t size = strlen(suffix);
    bool found = name->size > size && memcmp(name->data + name->size - size, suffix, size) == 0;

    name->size -= found ? size : 0;
    return found;
}

/* A role comes before a column of the same name, unless the name is in double quotes. */
static bool resolve(struct slice name, const char *database, const struct shape *shape,
                    struct template_part *part, struct error *error) {
    bool quoted = name.size > 2 && name.data[0] == '"' && name.data[name.size - 1] == '"';
    AUTO(free)
    char *wanted = must(quoted ? strndup(name.data + 1, name.size - 2) : strndup(name.data, name.size));
    struct nearest nearest = {.wanted = wanted};
    enum role role = quoted ? ROLE_COUNT : ROLE_ID;

    if (!quoted && strcmp(wanted, "database") == 0) {
        part->literal = slice_of(database);
        return true;
    }
    for (; role < ROLE_COUNT && strcmp(wanted, role_name(role)) != 0; role++)
        if (shape->roles[role] != NO_COLUMN)
            nearest_consider(&nearest, role_name(role));
    part->column = role < ROLE_COUNT ? shape->roles[role] : NO_COLUMN;
    for (size_t i = 0; part->column == NO_COLUMN && i < shape->column_count; i++) {
        if (strcmp(wanted, shape->columns[i].name) == 0)
            part->column = i;
        nearest_consider(&nearest, shape->columns[i].name);
    }
    if (part->column != NO_COLUMN)
        return true;
    if (role < ROLE_COUNT)
        return shape_require(shape, role, error);
    nearest_consider(&nearest, "database");
    error_set(error, ERROR_TABLE, "the table has no column \"%s\"", wanted);
    return error_hint(error, "The nearest valid name is ${%s}.", nearest.name);
}

bool template_compile(struct template *template, const char *source, const char *database,
                      const struct shape *shape, struct error *error) {
    struct slice text;

    template->parts = must_calloc(strlen(source), sizeof *template->parts);
    for (const char *rest = source;;) {
        enum template_token token = template_next(&rest, &text);
        if (token != TEMPLATE_LITERAL && token != TEMPLATE_NAME)
            return true;
        struct template_part *part = &template->parts[template->part_count++];
        *part = (struct template_part){text, NO_COLUMN, false};
        part->as_json = token == TEMPLATE_NAME && strip_suffix(&text, "|json");
        if (token == TEMPLATE_NAME && !resolve(text, database, shape, part, error))
            return error_prefix(error, "a route uses \"%s\"", source);
    }
}

void template_free(struct template *template) {
    free(template->parts);
    text_free(&template->joined);
}

static bool part_render(const struct template_part *part, struct values *values, struct slice *text,
                        struct error *error) {
    *text = part->literal;
    return part->column == NO_COLUMN || values_text(values, part->column, text, error);
}

bool template_render(struct template *template, struct values *values, struct slice *text,
                     struct error *error) {
    if (template->part_count == 1 && !template->parts[0].as_json)
        return part_render(&template->parts[0], values, text, error);
    text_recycle(&template->joined);
    for (size_t i = 0; i < template->part_count; i++) {
        if (!part_render(&template->parts[i], values, text, error))
            return false;
        if (!text->data && template->part_count == 1)
            return true;
        if (template->parts[i].as_json)
            json_string_add(&template->joined, *text);
        else
            text_add_bytes(&template->joined, text->data, text->size);
    }
    *text = text_slice(&template->joined);
    return true;
}

bool template_render_bytes(struct template *template, struct values *values, struct slice *bytes,
                           struct error *error) {
    const struct template_part *first = template->parts;

    return template->part_count == 1 && first->column != NO_COLUMN && !first->as_json
               ? values_bytes(values, first->column, bytes, error)
               : template_render(template, values, bytes, error);
}
