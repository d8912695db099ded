/* libpq quotes a conninfo that it cannot parse, and later any host, port, user or database that fails.
 * So its message is dropped here, and the slips that move a password into such a field are refused. */
#include "settings/conninfo.h"

#include "base/text.h"

const char *conninfo_option(const PQconninfoOption *options, const char *keyword) {
    for (const PQconninfoOption *option = options; option && option->keyword; option++)
        if (option->val && strcmp(option->keyword, keyword) == 0)
            return option->val;
    return "";
}

/* An "@" or a "/" in a URI's password ends it early, and its remainder becomes the host or the database. */
static bool uri_spills_password(const char *conninfo) {
    if (strncmp(conninfo, "postgres://", 11) != 0 && strncmp(conninfo, "postgresql://", 13) != 0)
        return false;
    const char *rest = strstr(conninfo, "://") + 3;
    rest += strcspn(rest, "@/");
    const char *at = *rest ? strchr(rest + 1, '@') : NULL;
    const char *query = strchr(rest, '?');
    const char *value = query ? strchr(query, '=') : NULL;
    return at && !(value && value < at);
}

/* As in "host= password=x" or "host=db;password=x". */
static bool option_swallows_password(const PQconninfoOption *options) {
    for (const PQconninfoOption *option = options; option->keyword; option++)
        if (option->val && option->dispchar[0] != '*' &&
            (strcasestr(option->val, "password=") || strcasestr(option->val, "pwd=") ||
             strstr(option->val, "://")))
            return true;
    return false;
}

bool check_conninfo(const char *value, struct error *error) {
    AUTO(PQconninfoFree) PQconninfoOption *options = PQconninfoParse(value, NULL);
    const char *port = options ? conninfo_option(options, "port") : "";
    const char *cause = NULL;

    if (!options)
        cause = "libpq cannot parse it, or does not know one of its keywords";
    else if (uri_spills_password(value))
        cause = "an \"@\" or \"/\" inside a part of a URI must be written %40 or %2F";
    else if (option_swallows_password(options))
        cause = "one of its values runs into the next";
    else if (port[strspn(port, "0123456789, ")] != '\0')
        cause = "its port is not a number";
    else
        return true;
    error_set(error, ERROR_CONFIG, "\"conninfo\" is not valid: %s", cause);
    return error_hint(error,
                      "Write \"host=db port=5432 dbname=shop user=relay\", with single quotes around a "
                      "value that is empty or has spaces, or \"postgresql://relay@db/shop\".");
}

bool conninfo_has_password(const char *conninfo) {
    AUTO(PQconninfoFree) PQconninfoOption *options = must(PQconninfoParse(conninfo, NULL));

    return conninfo_option(options, "password")[0] != '\0';
}

bool conninfo_same_target(const char *a, const char *b) {
    /* The user and the options count, because they can choose the schema. */
    static const char *const keywords[] = {"service", "host", "hostaddr", "port",
                                           "dbname",  "user", "options"};
    AUTO(PQconninfoFree) PQconninfoOption *a_options = must(PQconninfoParse(a, NULL));
    AUTO(PQconninfoFree) PQconninfoOption *b_options = must(PQconninfoParse(b, NULL));

    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (strcmp(conninfo_option(a_options, keywords[i]), conninfo_option(b_options, keywords[i])) != 0)
            return false;
    return true;
}
