/* outboxctl: reads the command line and the config, changes user, and runs one command. */
#include "base/log.h"
#include "base/thread.h"
#include "ctl/command.h"
#include "ctl/output.h"
#include "ctl/user.h"

#include <getopt.h>
#include <stdio.h>
#include <sysexits.h>

#define COMMAND(name) &name##_command,
static const struct command *const commands[] = {
#include "ctl/commands.def"
};

enum {
    CARRY_ON = -1, /* in place of an exit status */
    OPTION_JSON = 256,
    OPTION_OF_COMMAND,
    MOST_OPTIONS = 32,
    HELP_COLUMN = 30,
};

static const struct option common_options[] = {
    {"config", required_argument, NULL, 'c'}, {"database", required_argument, NULL, 'd'},
    {"json", no_argument, NULL, OPTION_JSON}, {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
};

struct invocation {
    struct ctl ctl;
    const struct command *command;
    const char *database;
};

static void print_help_line(const char *prefix, const char *name, const char *argument, const char *help) {
    int width = printf("%s%s%s%s", prefix, name, argument ? " " : "", argument ? argument : "");

    printf("%*s%s\n", GREATER(HELP_COLUMN - width, 2), "", help);
}

/* Of one command, or of all if it is NULL. */
static int print_help(const struct command *only) {
    puts("Usage: outboxctl [-c FILE] [-d NAME] [--json] COMMAND [ARGUMENT...]\n"
         "Sets up and operates outboxd, the PostgreSQL outbox to Kafka relay.\n\nCommands:");
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (only && only != commands[i])
            continue;
        print_help_line("  ", commands[i]->name, commands[i]->operands, commands[i]->summary);
        for (const struct command_option *option = commands[i]->options; option && option->name; option++)
            print_help_line("    --", option->name, option->argument, option->help);
    }
    puts("\nOptions:");
    print_help_line("  -c, --", "config", "FILE", "read FILE instead of " DEFAULT_CONFIG_PATH);
    print_help_line("  -d, --", "database", "NAME", "work on this one of the config's databases");
    print_help_line("      --", "json", NULL, "print JSON, for scripts");
    print_help_line("  -h, --", "help", NULL, "show this help");
    print_help_line("  -V, --", "version", NULL, "show the version");
    puts("\nExit status: 0 good, 1 a fault found, 64 usage, 78 bad config. See outboxctl(1).");
    return EXIT_GOOD;
}

static int refuse_option(int key, const char *word) {
    if (key == ':')
        return ctl_usage_error("option %s needs a value", word);
    if (strncmp(word, "--", 2) != 0 && optopt > 0 && optopt < OPTION_JSON)
        return ctl_usage_error("unknown option -%c", optopt);
    /* The value may be a conninfo with a password in it. */
    return ctl_usage_error("%s %.*s", optopt ? "no value is taken by option" : "unknown option",
                           (int)strcspn(word, "="), word);
}

/* Reads up to the command's name while there is no command yet, and everything after it once there is. */
static int parse_options(struct invocation *invocation, int argc, char **argv) {
    const struct command *command = invocation->command;
    struct option options[MOST_OPTIONS + 1] = {0};
    struct ctl *ctl = &invocation->ctl;
    size_t count = COUNT_OF(common_options);
    int index = 0;

    memcpy(options, common_options, sizeof common_options);
    for (const struct command_option *own = command ? command->options : NULL;
         own && own->name && count < MOST_OPTIONS; own++, count++)
        options[count] = (struct option){own->name, own->argument ? required_argument : no_argument, NULL,
                                         OPTION_OF_COMMAND + (int)count};
    optind = 0;
    for (int key; (key = getopt_long(argc, argv, command ? ":c:d:hV" : "+:c:d:hV", options, &index)) != -1;) {
        if (key == 'c')
            ctl->config_path = optarg;
        else if (key == 'd')
            invocation->database = optarg;
        else if (key == OPTION_JSON)
            ctl->json = true;
        else if (key >= OPTION_OF_COMMAND)
            ctl->options[ctl->option_count++] =
                (struct given_option){options[index].name, optarg ? optarg : ""};
        else if (key == 'h')
            return print_help(command);
        else if (key == 'V')
            return puts("outboxctl " OUTBOXD_VERSION) < 0 ? EXIT_FAULT : EXIT_GOOD;
        else
            return refuse_option(key, argv[optind - 1]);
    }
    ctl->operands = argv + optind;
    ctl->operand_count = (size_t)(argc - optind);
    return CARRY_ON;
}

static int parse_command_line(struct invocation *invocation, int argc, char **argv) {
    struct ctl *ctl = &invocation->ctl;
    int status = parse_options(invocation, argc, argv);

    if (status != CARRY_ON)
        return status;
    if (ctl->operand_count == 0)
        return ctl_usage_error("no command given");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(commands[i]->name, ctl->operands[0]) == 0)
            invocation->command = commands[i];

    const struct command *command = invocation->command;
    if (!command)
        return ctl_usage_error("unknown command \"%s\"", ctl->operands[0]);
    status = parse_options(invocation, (int)ctl->operand_count, ctl->operands);
    if (status == CARRY_ON &&
        (ctl->operand_count < command->least_operands || ctl->operand_count > command->most_operands))
        return ctl_usage_error("%s takes %s", command->name,
                               command->operands ? command->operands : "no arguments");
    return status;
}

static int choose_databases(struct invocation *invocation) {
    struct ctl *ctl = &invocation->ctl;
    AUTO(text_free) struct text names = {0};

    ctl->databases = ctl->settings->databases;
    ctl->database_count = ctl->settings->database_count;
    for (size_t i = 0; i < ctl->database_count; i++) {
        if (invocation->database && strcmp(ctl->databases[i].name, invocation->database) == 0) {
            ctl->databases += i;
            ctl->database_count = 1;
            return CARRY_ON;
        }
        text_format(&names, "%s%s", i > 0 ? ", " : "", ctl->databases[i].name);
    }
    if (invocation->database)
        return ctl_usage_error("%s has no database named \"%s\", only: %s", ctl->config_path,
                               invocation->database, text_string(&names));
    if (invocation->command->one_database && ctl->database_count > 1)
        return ctl_usage_error("%s needs -d with one of: %s", invocation->command->name, text_string(&names));
    return CARRY_ON;
}

static int run(struct invocation *invocation) {
    const struct command *command = invocation->command;
    struct ctl *ctl = &invocation->ctl;
    struct error error;

    output_open(ctl->json);
    if (!command->no_settings) {
        ctl->settings = settings_load(ctl->config_path, &error);
        if (!ctl->settings)
            return ctl_fail(&error, EX_CONFIG);
        int status = choose_databases(invocation);
        if (status != CARRY_ON)
            return status;
    }
    if (!command->keeps_user && !user_become_service(ctl, &error))
        return ctl_fail(&error, EXIT_FAULT);
    return command->run(ctl);
}

int main(int argc, char **argv) {
    struct given_option *options = must_calloc((size_t)argc + 1, sizeof *options);
    struct invocation invocation = {.ctl = {.config_path = DEFAULT_CONFIG_PATH, .options = options}};

    log_open("outboxctl", LOG_NOTICE);
    int status = parse_command_line(&invocation, argc, argv);
    if (status == CARRY_ON && invocation.command)
        status = run(&invocation);
    user_forget_secrets(&invocation.ctl);
    settings_free(invocation.ctl.settings);
    free(options);
    /* A migration that was cut short by a full disk must not pass for a whole one. */
    if (fflush(stdout) != 0 || ferror(stdout)) {
        output_note("outboxctl: could not write the output");
        status = EXIT_FAULT;
    }
    threads_exit(status);
}
