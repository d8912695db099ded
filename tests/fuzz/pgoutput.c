/* A libFuzzer target: whatever a server sends, decoding it and the message inside reads only the input. */
#include "pg/pgoutput.h"
#include "record/message.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_inside(struct slice part, struct slice whole) {
    assert(!part.data || (part.data >= whole.data && part.data + part.size <= whole.data + whole.size));
}

static void parse_message(struct slice content, const char *encoding) {
    AUTO(message_parser_free) struct message_parser *parser = message_parser_new(encoding);
    const struct shape *shape = message_shape(parser);
    const struct slice *row = NULL;
    struct error error;

    bool sound = message_parse(parser, content, &row, &error);
    assert(shape_value(shape, row, ROLE_ID).size > 0);
    for (size_t i = 0; i < shape->column_count; i++)
        assert(utf8_valid_size(row[i]) == row[i].size || !sound);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct slice input = {(const char *)data, size};
    AUTO(text_free) struct text bytes = {0};
    struct pgoutput decoded;

    parse_message(input, "UTF8");
    if (!pgoutput_decode(input, &decoded))
        return 0;
    for (size_t i = 0; i < decoded.columns.count; i++) {
        struct slice column = decoded.kind == PGOUTPUT_RELATION ? pgoutput_next_name(&decoded.columns)
                                                                : pgoutput_next_value(&decoded.columns);
        assert(decoded.columns.rest.data);
        check_inside(column, input);
        pgoutput_unhex(column, &bytes);
    }
    check_inside(decoded.prefix, input);
    check_inside(decoded.content, input);
    if (decoded.kind == PGOUTPUT_MESSAGE)
        parse_message(decoded.content, "SQL_ASCII");
    return 0;
}
