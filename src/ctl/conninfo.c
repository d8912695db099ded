#include "ctl/conninfo.h"

#include "base/text.h"
#include "settings/conninfo.h"

static const char *value_of(const PQconninfoOption *options, const char *keyword) {
    const char *value = conninfo_option(options, keyword);

    return *value ? value : NULL;
}

char *conninfo_value(const char *conninfo, const char *keyword) {
    AUTO(PQconninfoFree) PQconninfoOption *options = PQconninfoParse(conninfo, NULL);
    const char *value = value_of(options, keyword);

    return value ? must_strdup(value) : NULL;
}

char *conninfo_role(const char *conninfo, const char *system_user) {
    char *role = conninfo_value(conninfo, "user");

    return role || !system_user ? role : must_strdup(system_user);
}

static bool identifies_client(const char *keyword) {
    static const char *const keywords[] = {"user",   "password",    "passfile",     "sslcert",
                                           "sslkey", "sslpassword", "require_auth", "options"};

    for (size_t i = 0; i < COUNT_OF(keywords); i++)
        if (strcmp(keywords[i], keyword) == 0)
            return true;
    return false;
}

static bool overrides(const PQconninfoOption *admin, const PQconninfoOption *relay, const char *keyword) {
    const char *value = value_of(admin, keyword);

    return value && !slice_equal(slice_of(value), slice_of(value_of(relay, keyword)));
}

static void add_setting(struct text *conninfo, const char *keyword, const char *value) {
    text_format(conninfo, "%s='", keyword);
    for (; *value; value++)
        text_format(conninfo, "%s%c", *value == '\'' || *value == '\\' ? "\\" : "", *value);
    text_add(conninfo, "' ");
}

char *conninfo_for_admin(const char *relay, const char *role, const char *admin, struct error *error) {
    AUTO(PQconninfoFree) PQconninfoOption *ours = PQconninfoParse(relay, NULL);
    AUTO(PQconninfoFree) PQconninfoOption *theirs = PQconninfoParse(admin, NULL);
    struct text conninfo = {0};

    if (!ours || !theirs) {
        error_set(error, ERROR_CONFIG, "%s is not a connection string", ours ? "--admin" : "conninfo");
        error_hint(error, "Write it as in: \"user=postgres\", or \"postgresql://postgres@db1\"");
        return NULL;
    }
    bool other_host = overrides(theirs, ours, "host") || overrides(theirs, ours, "hostaddr") ||
                      overrides(theirs, ours, "service");
    for (const PQconninfoOption *option = ours; option->keyword; option++) {
        const char *keyword = option->keyword;
        const char *value = value_of(theirs, keyword);
        bool names_host = strncmp(keyword, "host", 4) == 0 ||
                          (strcmp(keyword, "port") == 0 && option->val && strchr(option->val, ','));
        bool inherited = !identifies_client(keyword) && !(other_host && names_host);
        if (!value && inherited)
            value = value_of(ours, keyword);
        /* An administrator's usual conninfo names the maintenance database, which is not the one meant. */
        if (strcmp(keyword, "dbname") == 0 &&
            (!value || strcmp(value, "postgres") == 0 || (!other_host && !overrides(theirs, ours, "port"))))
            value = value_of(ours, keyword)                             ? value_of(ours, keyword)
                    : value_of(ours, "service") || getenv("PGDATABASE") ? NULL
                                                                        : role;
        if (value)
            add_setting(&conninfo, keyword, value);
    }
    return text_take(&conninfo);
}
