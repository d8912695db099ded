#include "settings/secret.h"

#include "base/clock.h"
#include "base/thread.h"
#include "settings/textfile.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    DEADLINE_MS = 10 * 1000,
    LONGEST_SECRET = 64 * 1024,
    EXIT_CHECK_USEC = 2000,
};

void secret_forget(char *value) {
    if (value)
        explicit_bzero(value, strlen(value));
    free(value);
}

/* Spaces may be part of a password; empty lines around it cannot. */
static char *only_line(const struct text *text, const char *setting, const char *name, struct error *error) {
    const char *line = text_string(text) + strspn(text_string(text), "\n");
    size_t size = strcspn(line, "\n");
    const char *rest = line + size;

    if (size == 0)
        error_set(error, ERROR_SECRET, "%s \"%s\" gave no password: it is empty", setting, name);
    else if (rest[strspn(rest, " \t\n")] != '\0')
        error_set(error, ERROR_SECRET, "%s \"%s\" gave more than one line", setting, name);
    else if (utf8_valid_size((struct slice){line, size}) != size)
        error_set(error, ERROR_SECRET, "%s \"%s\" gave text that is not UTF-8", setting, name);
    else
        return must(strndup(line, size));
    error_hint(error, "It must give the password alone, on one line, in UTF-8.");
    return NULL;
}

static char *read_file(const char *name, struct error *error) {
    const char *credentials = name[0] == '/' ? NULL : getenv("CREDENTIALS_DIRECTORY");
    AUTO(free) char *path = credentials ? must_format("%s/%s", credentials, name) : must_strdup(name);
    AUTO(textfile_forget) struct text text = {0};
    int code = textfile_load(path, LONGEST_SECRET, clock_ms() + DEADLINE_MS, &text);

    if (code == 0)
        return only_line(&text, "password_file", path, error);
    error_set(error, ERROR_SECRET, "could not read password_file \"%s\": %s", path, textfile_strerror(code));
    if (code == EACCES)
        error_hint(error, "Let the service's user read it, or pass it as a systemd credential.");
    else if (code == ENOENT && name[0] != '/')
        error_hint(error, "A relative name is a systemd credential: give the unit LoadCredential=, and "
                          "set CREDENTIALS_DIRECTORY outside it. Or use an absolute path.");
    else
        error_hint(error, "It must be a file of at most %d KiB that holds the password.",
                   LONGEST_SECRET / 1024);
    return NULL;
}

/* The command must not speak to systemd in the daemon's name. */
static char **command_environment(void) {
    size_t count = 0;

    while (environ[count])
        count++;
    char **kept = must_calloc(count + 1, sizeof *kept);
    for (size_t from = 0, to = 0; from < count; from++)
        if (strncmp(environ[from], "NOTIFY_SOCKET=", 14) != 0 && strncmp(environ[from], "WATCHDOG_", 9) != 0)
            kept[to++] = environ[from];
    return kept;
}

/* Its stderr is discarded, since a traced or failing script may print the secret there. It leads a
 * process group, so that its children can be killed with it. */
static int spawn(char *const *command, int output, pid_t *pid) {
    AUTO(free) char **environment = command_environment();
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t signals;

    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
    int code = posix_spawnp(pid, command[0], &files, &attributes, command, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return code;
}

static int wait_for_exit(pid_t pid, int64_t deadline_ms, int *status) {
    pid_t ended = 0;

    while ((ended = waitpid(pid, status, WNOHANG)) == 0) {
        if (clock_ms() >= deadline_ms || thread_out_of_time())
            return ETIMEDOUT;
        thread_poll(NULL, 0, clock_usec() + EXIT_CHECK_USEC);
    }
    return ended < 0 ? errno : 0;
}

/* Returns 0 or an errno. No child is left behind either way. */
static int capture(char *const *command, struct text *output, int *status) {
    int64_t deadline_ms = clock_ms() + DEADLINE_MS;
    pid_t pid = 0;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    int code = spawn(command, ends[1], &pid);
    close(ends[1]);
    if (code == 0) {
        code = textfile_read(ends[0], LONGEST_SECRET, deadline_ms, output);
        if (code == 0)
            code = wait_for_exit(pid, deadline_ms, status);
        if (code != 0 && code != ECHILD) {
            kill(-pid, SIGKILL);
            kill(pid, SIGKILL); /* it may have left its group */
            waitpid(pid, NULL, 0);
        }
    }
    close(ends[0]);
    return code;
}

/* Only the program is ever named: its arguments may hold secrets. */
static char *run_command(char *const *command, struct error *error) {
    AUTO(textfile_forget) struct text output = {0};
    AUTO(free) char *program = must(strndup(command[0], strcspn(command[0], " ")));
    int status = 0;
    int code = capture(command, &output, &status);

    if (code == 0 && status == 0)
        return only_line(&output, "password_command", program, error);
    if (code == ETIMEDOUT)
        error_set(error, ERROR_SECRET, "it did not finish within %d s, and was killed", DEADLINE_MS / 1000);
    else if (code == EFBIG)
        error_set(error, ERROR_SECRET, "it printed more than %d KiB", LONGEST_SECRET / 1024);
    else if (code != 0)
        error_set(error, ERROR_SECRET, "%s", textfile_strerror(code));
    else if (WIFSIGNALED(status))
        error_set(error, ERROR_SECRET, "it was killed by signal %d", WTERMSIG(status));
    else
        error_set(error, ERROR_SECRET, "it exited with status %d", WEXITSTATUS(status));
    error_prefix(error, "password_command \"%s\" failed", program);
    if (code == ENOENT)
        error_hint(error, "No shell is used: give the program, then each argument, as a string of its own.");
    else
        error_hint(error, "Run it as the service's user to see its messages, which are never logged.");
    return NULL;
}

char *secret_fetch(const struct secret *secret, struct error *error) {
    if (secret->fetched)
        return must_strdup(secret->fetched);
    return secret->file ? read_file(secret->file, error) : run_command(secret->command, error);
}
