#include "record/json_string.h"

static bool is_plain(unsigned char byte) {
    return byte >= 0x20 && byte < 0xf0 && byte != '"' && byte != '\\';
}

/* Returns how many bytes it took. */
static size_t add_escape(struct text *out, const unsigned char *at, size_t left) {
    static const char special[] = "\"\\\b\f\n\r\t";
    const char *found = memchr(special, *at, sizeof special - 1);

    if (*at >= 0xf0 && left >= 4) {
        int code = ((at[0] & 7) << 18 | (at[1] & 63) << 12 | (at[2] & 63) << 6 | (at[3] & 63)) - 0x10000;
        text_format(out, "\\u%04X\\u%04X", 0xd800 + (code >> 10), 0xdc00 + (code & 1023));
        return 4;
    }
    if (found)
        text_add_bytes(out, (char[]){'\\', "\"\\bfnrt"[found - special]}, 2);
    else
        text_format(out, "\\u%04X", *at);
    return 1;
}

void json_string_add(struct text *out, struct slice utf8) {
    const unsigned char *bytes = (const unsigned char *)utf8.data;

    if (!bytes) {
        text_add(out, "null");
        return;
    }
    text_add(out, "\"");
    for (size_t at = 0; at < utf8.size;) {
        size_t start = at;
        while (at < utf8.size && is_plain(bytes[at]))
            at++;
        text_add_bytes(out, bytes + start, at - start);
        if (at < utf8.size)
            at += add_escape(out, bytes + at, utf8.size - at);
    }
    text_add(out, "\"");
}
