/* message.h: a logical message as a row of events. No I/O; one thread at a time. */
#pragma once

#include "record/shape.h"

struct message_parser;

/* Messages are JSON in the server's encoding, which is named as PostgreSQL names it. */
struct message_parser *message_parser_new(const char *encoding);
void message_parser_free(struct message_parser *parser);
DEFINE_AUTO(struct message_parser *, message_parser_free)

/* The same for every message; it lasts as long as the parser. Its encoding is always UTF8. */
const struct shape *message_shape(const struct message_parser *parser);

/* Always fills `*row`, which lasts until the next call. A malformed message returns false with the cause
 * and the remedy; its row has whatever could be read, and always an id, by which it can be skipped. */
bool message_parse(struct message_parser *parser, struct slice content, const struct slice **row,
                   struct error *error);

/* The row last parsed, with only its id and its aggregate's names, as a row of the table would have them: in
 * the server's encoding. */
const struct slice *message_names(struct message_parser *parser);
