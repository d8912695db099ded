#include "record/cloudevents.h"

#include <ctype.h>

char *cloudevents_source(const char *database) {
    struct text uri = {0};

    text_add(&uri, "/outboxd/");
    for (const unsigned char *at = (const unsigned char *)database; *at; at++) {
        if (*at < 0x80 && (isalnum(*at) || strchr("-._~", *at)))
            text_add_bytes(&uri, at, 1);
        else
            text_format(&uri, "%%%02X", *at);
    }
    return text_take(&uri);
}

const char *cloudevents_content_type(enum column_kind payload) {
    if (payload == COLUMN_JSON)
        return "application/json";
    return payload == COLUMN_BYTEA ? "application/octet-stream" : "text/plain; charset=utf-8";
}

bool cloudevents_string_valid(struct slice value) {
    const unsigned char *bytes = (const unsigned char *)value.data;

    for (size_t i = 0; i < value.size; i++)
        if (bytes[i] < 0x20 || bytes[i] == 0x7f || (i > 0 && bytes[i - 1] == 0xc2 && bytes[i] < 0xa0))
            return false;
    return value.size > 0;
}

/* A 9 in `form` stands for any digit. */
static bool has_form(const char *text, const char *form) {
    for (; *form; text++, form++)
        if (*form == '9' ? !isdigit((unsigned char)*text) : *text != *form)
            return false;
    return true;
}

struct slice cloudevents_time(struct slice timestamp, char buffer[static CLOUDEVENTS_TIME_SIZE]) {
    static const char seconds[] = "9999-99-99T99:99:99";

    if (!timestamp.data || timestamp.size >= CLOUDEVENTS_TIME_SIZE)
        return (struct slice){0};
    *(char *)mempcpy(buffer, timestamp.data, timestamp.size) = '\0';
    if (has_form(buffer, "9999-99-99 "))
        buffer[strlen("9999-99-99")] = 'T';
    if (!has_form(buffer, seconds))
        return (struct slice){0};

    char *zone = buffer + strlen(seconds);
    zone += strspn(zone, ".0123456789");
    bool has_hours = has_form(zone, "+99") || has_form(zone, "-99");
    if (strcmp(zone, "+00") == 0 || strcmp(zone, "Z") == 0)
        memcpy(zone, "Z", sizeof "Z");
    else if (has_hours && zone[3] == '\0' && timestamp.size + 3 < CLOUDEVENTS_TIME_SIZE)
        memcpy(zone + 3, ":00", sizeof ":00");
    else if (!has_hours || !has_form(zone + 3, ":99") || zone[6] != '\0')
        return (struct slice){0};
    return slice_of(buffer);
}
