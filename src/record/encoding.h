/* encoding.h: a PostgreSQL server encoding to UTF-8. The server is never asked to convert: one byte with
 * no UTF-8 form would fail a whole query, or the stream. One thread at a time. */
#pragma once

#include "base/error.h"
#include "base/text.h"

struct encoding;

/* Takes PostgreSQL's name. Fails with ERROR_TABLE. */
struct encoding *encoding_new(const char *name, struct error *error);
void encoding_free(struct encoding *encoding);
DEFINE_AUTO(struct encoding *, encoding_free)

/* Adds the UTF-8 form of `value` to `out`. Returns false, having added nothing, if it has none. */
bool encoding_to_utf8(struct encoding *encoding, struct slice value, struct text *out);

/* The other way, for the few names that are compared with the server's bytes. What the encoding has no form
 * for stays UTF-8. */
void encoding_from_utf8(struct encoding *encoding, struct slice value, struct text *out);

/* Whether the server guarantees that its text is UTF-8 already. */
bool encoding_is_utf8(const struct encoding *encoding);
