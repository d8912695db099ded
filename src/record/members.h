/* members.h: the members of a JSON object, as Kafka headers. One thread at a time. */
#pragma once

#include "record/record.h"

struct members;

struct members *members_new(void);
void members_free(struct members *members);

/* Starts on UTF-8 text. JSON's null, and no text at all, count as an object without members. */
void members_start(struct members *members, struct slice json);

/* A string gives its characters, null gives NULL, and any other value its JSON text as it stands. The
 * header points into the text or into `members`, until the next start. Returns false after the last. */
bool members_next(struct members *members, struct header *header);

/* After the last: whether the text was one whole object. */
bool members_valid(const struct members *members);
