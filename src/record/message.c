/* A message is made UTF-8 as a whole, since that is what its \u escapes stand for. Its members then become
 * the row's values as headers do: a string gives its characters, and any other value its text. */
#include "record/message.h"

#include "record/encoding.h"
#include "record/members.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

static const struct field {
    const char *name; /* Debezium's */
    enum role role;
    enum column_kind kind;
    bool required; /* a slip in its name must not pass for NULL */
} fields[] = {
    {"id", ROLE_ID, COLUMN_TEXT, true},
    {"aggregatetype", ROLE_AGGREGATE_TYPE, COLUMN_TEXT, false},
    {"aggregateid", ROLE_AGGREGATE_ID, COLUMN_TEXT, true},
    {"type", ROLE_EVENT_TYPE, COLUMN_TEXT, false},
    {"payload", ROLE_PAYLOAD, COLUMN_JSON, true},
    {"headers", ROLE_HEADERS, COLUMN_JSON, false},
};

struct message_parser {
    struct shape shape;
    struct column columns[COUNT_OF(fields)];
    struct encoding *encoding; /* NULL if this host cannot convert it */
    struct members *members;

    /* The message last parsed. */
    struct text json;
    struct slice row[COUNT_OF(fields)];
    bool present[COUNT_OF(fields)];
    struct text encoded[COUNT_OF(fields)];
    struct slice names[COUNT_OF(fields)];
    char made_up_id[sizeof "message-0123456789abcdef"];
};

struct message_parser *message_parser_new(const char *encoding) {
    struct message_parser *parser = must_calloc(1, sizeof *parser);
    struct error ignored; /* the table's router reports it */

    parser->encoding = encoding_new(encoding, &ignored);
    parser->members = members_new();
    parser->shape = (struct shape){parser->columns, COUNT_OF(fields), .encoding = must_strdup("UTF8")};
    for (enum role role = 0; role < ROLE_COUNT; role++)
        parser->shape.roles[role] = NO_COLUMN;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        char *name = must_strdup(fields[i].name);
        parser->columns[i] = (struct column){.name = name, .quoted = name, .kind = fields[i].kind};
        parser->shape.roles[fields[i].role] = i;
    }
    return parser;
}

void message_parser_free(struct message_parser *parser) {
    if (!parser)
        return;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        free(parser->columns[i].name);
        text_free(&parser->encoded[i]);
    }
    free(parser->shape.encoding);
    encoding_free(parser->encoding);
    members_free(parser->members);
    text_free(&parser->json);
    free(parser);
}

const struct shape *message_shape(const struct message_parser *parser) {
    return &parser->shape;
}

/* Whatever the letter case and underscores, as with columns. */
static bool is_named(struct slice name, const char *wanted) {
    for (size_t i = 0; i < name.size; i++)
        if (name.data[i] != '_' && (!*wanted || tolower((unsigned char)name.data[i]) != *wanted++))
            return false;
    return !*wanted;
}

static void read_members(struct message_parser *parser) {
    struct header member;

    memset(parser->row, 0, sizeof parser->row);
    memset(parser->present, 0, sizeof parser->present);
    members_start(parser->members, text_slice(&parser->json));
    while (members_next(parser->members, &member))
        for (size_t i = 0; i < COUNT_OF(fields); i++)
            if (is_named(member.name, fields[i].name) ||
                (fields[i].role == ROLE_EVENT_TYPE && is_named(member.name, "eventtype"))) {
                parser->row[i] = member.value;
                parser->present[i] = true;
            }
}

/* The same each time that the message is read. */
static struct slice make_up_id(struct message_parser *parser, struct slice content) {
    uint64_t hash = slice_hash(SLICE_HASH_START, content);

    (void)snprintf(parser->made_up_id, sizeof parser->made_up_id, "message-%016" PRIx64, hash);
    return slice_of(parser->made_up_id);
}

static bool check_members(const struct message_parser *parser, struct error *error) {
    if (!members_valid(parser->members))
        return error_set(error, ERROR_EVENT_HELD, "the logical message is not a JSON object");
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (fields[i].required && (fields[i].role == ROLE_ID ? !parser->row[i].size : !parser->present[i]))
            return error_set(error, ERROR_EVENT_HELD, "the logical message has no \"%s\"", fields[i].name);
    return true;
}

bool message_parse(struct message_parser *parser, struct slice content, const struct slice **row,
                   struct error *error) {
    struct slice *id = &parser->row[parser->shape.roles[ROLE_ID]];

    text_recycle(&parser->json);
    /* The server checks nothing of a message that is emitted as a bytea. */
    bool is_text = parser->encoding && encoding_to_utf8(parser->encoding, content, &parser->json) &&
                   utf8_valid_size(text_slice(&parser->json)) == parser->json.size;
    /* Even then it may name its aggregate, whose later events must wait. */
    if (parser->json.size == 0)
        text_add_bytes(&parser->json, content.data, content.size);
    read_members(parser);
    *row = parser->row;

    if (is_text ? check_members(parser, error)
                : error_set(error, ERROR_EVENT_HELD, "the logical message has bytes with no UTF-8 form"))
        return true;
    if (id->size == 0 || utf8_valid_size(*id) != id->size)
        *id = make_up_id(parser, content);
    return error_hint(error, "Skip the event. Emit events with outboxd.emit(), or as a JSON object with id, "
                             "aggregatetype, aggregateid, type and payload.");
}

const struct slice *message_names(struct message_parser *parser) {
    static const enum role roles[] = {ROLE_ID, ROLE_AGGREGATE_TYPE, ROLE_AGGREGATE_ID};

    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        size_t column = parser->shape.roles[roles[i]];
        parser->names[column] = parser->row[column];
        if (!parser->row[column].data || !parser->encoding || encoding_is_utf8(parser->encoding))
            continue;
        text_truncate(&parser->encoded[column], 0);
        encoding_from_utf8(parser->encoding, parser->row[column], &parser->encoded[column]);
        parser->names[column] = text_slice(&parser->encoded[column]);
    }
    return parser->names;
}
