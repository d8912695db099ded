/* textfile.h: small text files, as editors and shells of any system write them. */
#pragma once

#include "base/text.h"

#include <stdint.h>

/* Reads to the end of `fd`, waiting through thread_poll(). The text has no byte-order mark, UTF-16 has
 * become UTF-8, and every line end has become "\n". Returns 0, or an errno: EFBIG past `limit` bytes,
 * ETIMEDOUT, or EILSEQ for what is not text. The caller frees `text` either way. */
int textfile_read(int fd, size_t limit, int64_t deadline_ms, struct text *text);
int textfile_load(const char *path, size_t limit, int64_t deadline_ms, struct text *text);

/* Words for what those return. */
const char *textfile_strerror(int code);

/* Wipes and frees: the text may hold a password. */
void textfile_forget(struct text *text);
#define textfile_forget_at textfile_forget
