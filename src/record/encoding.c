#include "record/encoding.h"

#include <iconv.h>
#include <stdint.h>

enum method {
    METHOD_TRUST,
    METHOD_VALIDATE,
    METHOD_SINGLE_BYTE,
    METHOD_MULTI_BYTE,
};

/* Two bytes of EUC_JIS_2004 can become two characters of three bytes each. */
enum {
    MOST_GROWTH = 3
};

struct encoding {
    enum method method;
    bool narrows_signs;
    iconv_t converter; /* NULL for the first two methods */
    iconv_t reverser;  /* the same, or if there is none */
    /* Whole strings will not do for single bytes: iconv composes the accents of WIN1255 and WIN1258. */
    char upper_half[128][MOST_GROWTH + 1]; /* empty: no UTF-8 form */
};

static const struct {
    const char *name;
    const char *iconv_name;
} names[] = {
    {"EUC_CN", "EUC-CN"},         {"EUC_JIS_2004", "EUC-JISX0213"},
    {"EUC_JP", "EUC-JP-MS"},      {"EUC_KR", "EUC-KR"},
    {"EUC_TW", "EUC-TW"},         {"ISO_8859_5", "ISO-8859-5"},
    {"ISO_8859_6", "ISO-8859-6"}, {"ISO_8859_7", "ISO-8859-7"},
    {"ISO_8859_8", "ISO-8859-8"}, {"KOI8R", "KOI8-R"},
    {"KOI8U", "KOI8-U"},          {"LATIN1", "ISO-8859-1"},
    {"LATIN2", "ISO-8859-2"},     {"LATIN3", "ISO-8859-3"},
    {"LATIN4", "ISO-8859-4"},     {"LATIN5", "ISO-8859-9"},
    {"LATIN6", "ISO-8859-10"},    {"LATIN7", "ISO-8859-13"},
    {"LATIN8", "ISO-8859-14"},    {"LATIN9", "ISO-8859-15"},
    {"LATIN10", "ISO-8859-16"},   {"WIN866", "CP866"},
    {"WIN874", "CP874"},          {"WIN1250", "CP1250"},
    {"WIN1251", "CP1251"},        {"WIN1252", "CP1252"},
    {"WIN1253", "CP1253"},        {"WIN1254", "CP1254"},
    {"WIN1255", "CP1255"},        {"WIN1256", "CP1256"},
    {"WIN1257", "CP1257"},        {"WIN1258", "CP1258"},
};

/* `out` has room for MOST_GROWTH times the value. Returns the size, or SIZE_MAX. */
static size_t convert(iconv_t converter, struct slice value, char *out) {
    union {
        const char *given;
        char *wanted; /* iconv() does not write through it */
    } in = {value.data};
    size_t room = MOST_GROWTH * value.size;

    iconv(converter, NULL, NULL, NULL, NULL);
    size_t left = room;
    if (iconv(converter, &in.wanted, &value.size, &out, &left) != 0 ||
        iconv(converter, NULL, NULL, &out, &left) != 0)
        return SIZE_MAX;
    return room - left;
}

static bool open_converter(struct encoding *encoding, const char *name, struct error *error) {
    size_t i = 0;

    while (i < COUNT_OF(names) && strcmp(names[i].name, name) != 0)
        i++;
    if (i == COUNT_OF(names)) {
        error_set(error, ERROR_TABLE, "the database's encoding, %s, has no conversion to UTF-8", name);
        return error_hint(error, "Keep the outbox in a database of another encoding.");
    }
    iconv_t converter = iconv_open("UTF-8", names[i].iconv_name);
    if ((intptr_t)converter == -1) {
        error_set(error, ERROR_TABLE, "this host cannot convert the database's encoding, %s", name);
        return error_hint(error, "Install the C library's iconv module for %s (glibc-gconv-extra on Fedora).",
                          names[i].iconv_name);
    }
    encoding->converter = converter;
    iconv_t reverser = iconv_open(names[i].iconv_name, "UTF-8");
    encoding->reverser = (intptr_t)reverser == -1 ? NULL : reverser;
    encoding->narrows_signs = strcmp(name, "EUC_JIS_2004") == 0;
    encoding->method = strncmp(name, "EUC_", 4) == 0 ? METHOD_MULTI_BYTE : METHOD_SINGLE_BYTE;
    for (size_t byte = 0; encoding->method == METHOD_SINGLE_BYTE && byte < 128; byte++)
        convert(converter, (struct slice){&(char){(char)(byte + 128)}, 1}, encoding->upper_half[byte]);
    return true;
}

struct encoding *encoding_new(const char *name, struct error *error) {
    AUTO(encoding_free) struct encoding *encoding = must_calloc(1, sizeof *encoding);

    if (strcmp(name, "UTF8") == 0)
        encoding->method = METHOD_TRUST;
    else if (strcmp(name, "SQL_ASCII") == 0)
        encoding->method = METHOD_VALIDATE;
    else if (!open_converter(encoding, name, error))
        return NULL;
    return TAKE(encoding);
}

void encoding_free(struct encoding *encoding) {
    if (encoding && encoding->converter)
        iconv_close(encoding->converter);
    if (encoding && encoding->reverser)
        iconv_close(encoding->reverser);
    free(encoding);
}

bool encoding_is_utf8(const struct encoding *encoding) {
    return encoding->method == METHOD_TRUST;
}

static size_t convert_bytes(const struct encoding *encoding, struct slice value, char *out) {
    size_t size = 0;

    for (size_t i = 0; i < value.size; i++) {
        unsigned char byte = (unsigned char)value.data[i];
        if (byte < 128) {
            out[size++] = (char)byte;
            continue;
        }
        const char *form = encoding->upper_half[byte - 128];
        if (!*form)
            return SIZE_MAX;
        while (*form)
            out[size++] = *form++;
    }
    return size;
}

/* The only two characters on which iconv and PostgreSQL differ: EUC_JIS_2004's overline and yen sign. */
static size_t narrow_signs(char *utf8, size_t size) {
    char *out = utf8;

    for (size_t at = 0; at < size;) {
        bool overline = size - at >= 3 && memcmp(utf8 + at, "\uffe3", 3) == 0;
        bool yen = size - at >= 3 && memcmp(utf8 + at, "\uffe5", 3) == 0;
        struct slice form = overline ? slice_of("\u203e")
                            : yen    ? slice_of("\u00a5")
                                     : (struct slice){utf8 + at, 1};
        out = (char *)memmove(out, form.data, form.size) + form.size;
        at += overline || yen ? 3 : 1;
    }
    return (size_t)(out - utf8);
}

bool encoding_to_utf8(struct encoding *encoding, struct slice value, struct text *out) {
    if (encoding->method == METHOD_VALIDATE && utf8_valid_size(value) != value.size)
        return false;
    if (!encoding->converter || value.size == 0) {
        text_add_bytes(out, value.data, value.size);
        return true;
    }

    size_t before = out->size;
    char *room = text_extend(out, MOST_GROWTH * value.size);
    size_t size = encoding->method == METHOD_SINGLE_BYTE ? convert_bytes(encoding, value, room)
                                                         : convert(encoding->converter, value, room);
    if (encoding->narrows_signs && size != SIZE_MAX)
        size = narrow_signs(room, size);
    text_truncate(out, before + (size == SIZE_MAX ? 0 : size));
    return size != SIZE_MAX;
}

void encoding_from_utf8(struct encoding *encoding, struct slice value, struct text *out) {
    size_t before = out->size;
    size_t size = encoding->reverser && value.size > 0
                      ? convert(encoding->reverser, value, text_extend(out, MOST_GROWTH * value.size))
                      : SIZE_MAX;

    text_truncate(out, before + (size == SIZE_MAX ? 0 : size));
    if (size == SIZE_MAX)
        text_add_bytes(out, value.data, value.size);
}
