/* command.h: what a command of outboxctl is, and what it is given. To add one, define its struct in a
 * file of its own and add a line to commands.def. */
#pragma once

#include "pg/conn.h"
#include "settings/settings.h"

#include <json.h>

/* Beside EX_USAGE and EX_CONFIG. */
enum {
    EXIT_GOOD = 0,
    EXIT_FAULT = 1,
};

struct command_option {
    const char *name;     /* long, without dashes; NULL ends the list */
    const char *argument; /* its name in --help, or NULL if it takes none */
    const char *help;
};

struct given_option {
    const char *name;
    const char *value;
};

struct ctl {
    const char *config_path;
    struct settings *settings;
    const struct database_settings *databases; /* all of them, or the one that -d names */
    size_t database_count;
    bool json;
    char **operands; /* what follows the command's name */
    size_t operand_count;
    struct given_option *options; /* the command's own, in the order given */
    size_t option_count;
};

struct command {
    const char *name;
    const char *operands; /* for --help, or NULL */
    const char *summary;
    const struct command_option *options; /* may be NULL */
    size_t least_operands;
    size_t most_operands;
    bool one_database; /* with several in the config, it needs -d */
    bool keeps_user;   /* root does not become the service's user first */
    bool no_settings;  /* the config is not read, and `settings` is NULL */
    /* Returns the exit status. */
    int (*run)(struct ctl *ctl);
};

#define COMMAND(name) extern const struct command name##_command;
#include "ctl/commands.def"
#undef COMMAND

/* The option's last value: "" if it takes none, NULL if it was not given. */
const char *ctl_option(const struct ctl *ctl, const char *name);

/* The option as a number from 1 to `most`: `fallback` if it was not given, 0 if it is anything else. */
long ctl_count_option(const struct ctl *ctl, const char *name, long fallback, long most);

/* Says what is wrong with the command line, and returns EX_USAGE. */
int ctl_usage_error(const char *format, ...) PRINTF_LIKE(1);

/* Shows an error that ends the whole command, also as JSON, and returns `status`. */
int ctl_fail(const struct error *error, int status);

/* Works on one database, and adds what --json should show to `report`. Returns false if it found a fault;
 * `error`, which starts as ERROR_NONE, is then shown if it was set. */
typedef bool database_visitor(struct ctl *ctl, const struct database_settings *database, json_object *report,
                              struct error *error);

/* Visits every chosen database, even after a fault, and returns the exit status. With --json it prints
 * {"ok": ..., "databases": [{"name": ..., "ok": ..., "error": ...}]}. */
int ctl_each_database(struct ctl *ctl, database_visitor *visit);

/* Connects as the relay does, for PG_ADMIN. Killing outboxctl also ends its statement. */
struct pg_conn *ctl_connect(const struct database_settings *database, struct error *error);
struct pg_conn *ctl_connect_with(const char *conninfo, const struct secret *password, struct error *error);
