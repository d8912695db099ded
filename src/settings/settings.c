/* Walks the schema and libconfig's tree side by side, filling the structs. The first fault ends the walk. */
#include "settings/settings.h"

#include "base/clock.h"
#include "settings/nearest.h"
#include "settings/schema.h"
#include "settings/syntax.h"
#include "settings/textfile.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>

enum {
    LARGEST_FILE = 4 * 1024 * 1024,
    READ_DEADLINE_MS = 5000,
};

struct loader {
    unsigned line; /* of what is being read */
    struct error *error;
};

static const struct {
    const char *suffix;
    int64_t ms;
} units[] = {{"d", 86400000}, {"h", 3600000}, {"m", 60000}, {"min", 60000}, {"s", 1000}, {"ms", 1}};

#define FIELD(type, object, offset) (*(type *)(void *)((char *)(object) + (offset)))
#define REFUSE(loader, ...) error_set((loader)->error, ERROR_CONFIG, __VA_ARGS__)

static void point_at(struct loader *loader, const config_setting_t *node) {
    if (node)
        loader->line = GREATER(config_setting_source_line(node), 1);
}

static unsigned length_of(const config_setting_t *node) {
    return node ? (unsigned)config_setting_length(node) : 0;
}

static bool is_sequence(const config_setting_t *node) {
    return config_setting_is_array(node) || config_setting_is_list(node);
}

static const char *read_text(struct loader *loader, const struct setting *setting,
                             const config_setting_t *node) {
    point_at(loader, node);
    const char *value = node ? config_setting_get_string(node) : setting->fallback;

    if (!value) {
        REFUSE(loader, "\"%s\" takes %s in double quotes", setting->name,
               setting->type == SETTING_DURATION ? "a number with a unit, such as \"30s\"," : "text");
        return NULL;
    }
    if (utf8_valid_size(slice_of(value)) != strlen(value)) {
        REFUSE(loader, "\"%s\" is not valid UTF-8", setting->name);
        error_hint(loader->error, "Save the file as UTF-8.");
        return NULL;
    }
    return value;
}

static bool load_string(struct loader *loader, const struct setting *setting, const char *value,
                        char **field) {
    if (!setting->may_be_empty && value[strspn(value, " \t")] == '\0')
        return REFUSE(loader, "\"%s\" is empty", setting->name);
    if (setting->most && (int64_t)strlen(value) > setting->most)
        return REFUSE(loader, "\"%s\" is longer than %" PRId64 " bytes", setting->name, setting->most);
    *field = must_strdup(value);
    return !setting->check_string || setting->check_string(value, loader->error);
}

static bool load_integer(struct loader *loader, const struct setting *setting, const config_setting_t *node,
                         size_t *field) {
    int type = node ? config_setting_type(node) : CONFIG_TYPE_INT;
    int64_t value = node ? config_setting_get_int64(node) : strtoll(setting->fallback, NULL, 10);

    if ((type != CONFIG_TYPE_INT && type != CONFIG_TYPE_INT64) || value < setting->least ||
        value > setting->most)
        return REFUSE(loader, "\"%s\" must be a whole number from %" PRId64 " to %" PRId64 ", without quotes",
                      setting->name, setting->least, setting->most);
    *field = (size_t)value;
    return true;
}

static char *spell_duration(int64_t ms) {
    size_t unit = 0;

    while (ms % units[unit].ms != 0)
        unit++;
    return must_format("%" PRId64 "%s", ms / units[unit].ms, units[unit].suffix);
}

bool duration_parse(const char *value, int64_t *ms) {
    char *suffix = NULL;
    int64_t count = strtoll(value, &suffix, 10);

    suffix += strspn(suffix, " ");
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (strcmp(suffix, units[i].suffix) == 0 && !__builtin_mul_overflow(count, units[i].ms, ms))
            return isdigit((unsigned char)*value);
    return false;
}

static bool load_duration(struct loader *loader, const struct setting *setting, const char *value,
                          int64_t *field) {
    if (duration_parse(value, field) && *field >= setting->least && *field <= setting->most)
        return true;

    AUTO(free) char *least = spell_duration(setting->least);
    AUTO(free) char *most = spell_duration(setting->most);
    REFUSE(loader, "\"%s\" must be a duration from %s to %s, not \"%s\"", setting->name, least, most, value);
    return error_hint(loader->error, "Write a whole number and one of the units ms, s, m, h and d.");
}

static bool load_choice(struct loader *loader, const struct setting *setting, const char *value,
                        unsigned *field) {
    AUTO(text_free) struct text choices = {0};

    for (unsigned i = 0; setting->choices[i]; i++) {
        if (strcasecmp(value, setting->choices[i]) == 0) {
            *field = i;
            return true;
        }
        text_format(&choices, "%s\"%s\"",
                    i == 0                    ? ""
                    : setting->choices[i + 1] ? ", "
                                              : " or ",
                    setting->choices[i]);
    }
    return REFUSE(loader, "\"%s\" must be %s, not \"%s\"", setting->name, text_string(&choices), value);
}

static bool load_strings(struct loader *loader, const struct setting *setting, const config_setting_t *node,
                         char ***field) {
    if (!is_sequence(node) || length_of(node) == 0)
        return REFUSE(loader, "\"%s\" must be a list: [ \"program\", \"argument\", ... ]", setting->name);
    *field = must_calloc(length_of(node) + 1, sizeof **field);
    for (unsigned i = 0; i < length_of(node); i++) {
        const char *value = read_text(loader, setting, config_setting_get_elem(node, i));
        if (!value)
            return false;
        (*field)[i] = must_strdup(value);
    }
    return true;
}

static char *trimmed(const char *start, const char *end) {
    struct slice kept = slice_trimmed(start, end);

    return must(strndup(kept.data, kept.size));
}

static bool load_pairs(struct loader *loader, const struct setting *setting, const config_setting_t *node,
                       void *object) {
    if (!is_sequence(node))
        return REFUSE(loader, "\"%s\" must be a list: [ \"name=value\", ... ]", setting->name);

    struct pair *pairs = must_calloc(length_of(node), sizeof *pairs);
    FIELD(struct pair *, object, setting->offset) = pairs;
    FIELD(size_t, object, setting->count_offset) = length_of(node);
    for (unsigned i = 0; i < length_of(node); i++) {
        const char *item = read_text(loader, setting, config_setting_get_elem(node, i));
        if (!item)
            return false;
        const char *equals = strchrnul(item, '=');
        pairs[i].name = trimmed(item, equals);
        if (*equals == '\0' || pairs[i].name[0] == '\0')
            return REFUSE(loader, "item %u of \"%s\" must be \"name=value\"", i + 1, setting->name);
        pairs[i].value = trimmed(equals + 1, equals + strlen(equals));
        if (!setting->check_pair(&pairs[i], loader->error))
            return false;
    }
    return true;
}

/* The group that has a setting of this name, if any has. */
static const char *home_of(const char *name, const struct setting *members, const char *group) {
    const char *home = NULL;

    for (const struct setting *member = members; member->name; member++)
        if (strcmp(member->name, name) == 0)
            return group;
    for (const struct setting *member = members; member->name && !home; member++)
        if (member->members)
            home = home_of(name, member->members, member->name);
    return home;
}

static bool check_known(struct loader *loader, const struct setting *members, const config_setting_t *node) {
    const char *name = config_setting_name(node);
    struct nearest nearest = {.wanted = name};

    for (const struct setting *member = members; member->name; member++) {
        if (strcmp(member->name, name) == 0)
            return true;
        nearest_consider(&nearest, member->name);
    }
    point_at(loader, node);
    REFUSE(loader, "unknown setting \"%s\"", name);
    const char *home = home_of(name, settings_schema, "");
    if (!home)
        return error_hint(loader->error, "The nearest valid name is \"%s\".", nearest.name);
    if (home[0] == '\0')
        return error_hint(loader->error, "It belongs at the top level, outside all brackets.");
    return error_hint(loader->error, "It belongs inside \"%s\".", home);
}

static bool load_setting(struct loader *loader, const struct setting *setting, const config_setting_t *node,
                         void *object);

/* `node` is NULL for a group that the file leaves out. */
static bool load_group(struct loader *loader, const struct setting *setting, const config_setting_t *node,
                       void *object, size_t earlier) {
    point_at(loader, node);
    if (node && !config_setting_is_group(node))
        return REFUSE(loader, "\"%s\" takes settings in braces: { name = value; ... }", setting->name);
    for (unsigned i = 0; i < length_of(node); i++)
        if (!check_known(loader, setting->members, config_setting_get_elem(node, i)))
            return false;
    for (const struct setting *member = setting->members; member->name; member++) {
        point_at(loader, node);
        if (!load_setting(loader, member, node ? config_setting_get_member(node, member->name) : NULL,
                          object))
            return false;
    }

    const char *culprit = setting->check_group ? setting->check_group(object, earlier, loader->error) : NULL;
    if (culprit && node) {
        point_at(loader, node);
        point_at(loader, config_setting_get_member(node, culprit));
    }
    return !culprit;
}

static bool load_groups(struct loader *loader, const struct setting *setting, const config_setting_t *node,
                        void *object) {
    unsigned count = node ? length_of(node) : 1;

    if (node && (!config_setting_is_list(node) || count == 0 || count > setting->most))
        return REFUSE(loader, "\"%s\" must be a list of 1 to %" PRId64 " groups: ( { ... }, { ... } )",
                      setting->name, setting->most);

    char *groups = must_calloc(count, setting->element_size);
    FIELD(void *, object, setting->offset) = groups;
    FIELD(size_t, object, setting->count_offset) = count;
    for (unsigned i = 0; i < count; i++)
        if (!load_group(loader, setting, node ? config_setting_get_elem(node, i) : NULL,
                        groups + i * setting->element_size, i))
            return false;
    return true;
}

static bool load_setting(struct loader *loader, const struct setting *setting, const config_setting_t *node,
                         void *object) {
    void *field = (char *)object + setting->offset;
    const char *text = NULL;

    point_at(loader, node);
    if (!node && setting->example) {
        REFUSE(loader, "\"%s\" is not set", setting->name);
        return error_hint(loader->error, "Edit the file and set it, for example: %s = %s;", setting->name,
                          setting->example);
    }
    if (!node && !setting->fallback && setting->type != SETTING_GROUP && setting->type != SETTING_GROUPS)
        return true;

    switch (setting->type) {
    case SETTING_STRING:
        text = read_text(loader, setting, node);
        return text && load_string(loader, setting, text, field);
    case SETTING_DURATION:
        text = read_text(loader, setting, node);
        return text && load_duration(loader, setting, text, field);
    case SETTING_CHOICE:
        text = read_text(loader, setting, node);
        return text && load_choice(loader, setting, text, field);
    case SETTING_INTEGER:
        return load_integer(loader, setting, node, field);
    case SETTING_STRINGS:
        return node && load_strings(loader, setting, node, field);
    case SETTING_PAIRS:
        return node && load_pairs(loader, setting, node, object);
    case SETTING_GROUP:
        return load_group(loader, setting, node, field, 0);
    case SETTING_GROUPS:
        return load_groups(loader, setting, node, object);
    }
    return false;
}

struct settings *settings_load(const char *path, struct error *error) {
    static const struct setting top = {.name = "", .type = SETTING_GROUP, .members = settings_schema};
    AUTO(textfile_forget) struct text text = {0};
    int code = textfile_load(path, LARGEST_FILE, clock_ms() + READ_DEADLINE_MS, &text);

    if (code != 0) {
        error_set(error, ERROR_CONFIG, "%s: could not read the config: %s", path, textfile_strerror(code));
        if (code == EFBIG)
            error_hint(error, "The limit is %d MiB.", LARGEST_FILE >> 20);
        else if (code == EACCES)
            error_hint(error,
                       "Run this with sudo. For the service, give the file the group outboxd and mode 640.");
        else if (code == ENOENT)
            error_hint(error, "Create it as in outboxd.conf(5), or name another file with -c.");
        return NULL;
    }

    AUTO(settings_free) struct settings *settings = must_calloc(1, sizeof *settings);
    struct loader loader = {.line = 1, .error = error};
    config_t config;
    config_init(&config);
    bool loaded = syntax_parse(text.data, &config, &loader.line, error) &&
                  load_group(&loader, &top, config_root_setting(&config), settings, 0);
    config_destroy(&config);
    if (loaded)
        return TAKE(settings);
    error_prefix(error, "%s:%u", path, loader.line);
    return NULL;
}

static void free_members(const struct setting *members, void *object) {
    for (const struct setting *member = members; member->name; member++) {
        void *field = (char *)object + member->offset;
        size_t count = member->count_offset ? FIELD(size_t, object, member->count_offset) : 0;

        switch (member->type) {
        case SETTING_INTEGER:
        case SETTING_DURATION:
        case SETTING_CHOICE:
            continue;
        case SETTING_GROUP:
            free_members(member->members, field);
            continue;
        case SETTING_STRING:
            break;
        case SETTING_STRINGS:
            for (char **string = *(char ***)field; string && *string; string++)
                free(*string);
            break;
        case SETTING_PAIRS:
            for (size_t i = 0; i < count; i++) {
                free((*(struct pair **)field)[i].name);
                free((*(struct pair **)field)[i].value);
            }
            break;
        case SETTING_GROUPS:
            for (size_t i = 0; i < count; i++)
                free_members(member->members, *(char **)field + i * member->element_size);
            break;
        }
        free_at(field);
    }
}

void settings_free(struct settings *settings) {
    if (settings)
        free_members(settings_schema, settings);
    free(settings);
}
