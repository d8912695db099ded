#include "base/clock.h"
#include "base/thread.h"
#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* The secret, or "!" and the error, which must not hold one. */
static const char *fetch(struct secret secret) {
    static char result[2048];
    struct error error;
    AUTO(secret_forget) char *value = secret_fetch(&secret, &error);

    if (value) {
        (void)snprintf(result, sizeof result, "%s", value);
        return result;
    }
    ck_assert_int_eq(error.kind, ERROR_SECRET);
    (void)snprintf(result, sizeof result, "!%s. %s", error.message, error.hint);
    ck_assert_msg(!strstr(result, "hunter2"), "%s", result);
    return result;
}

static void assert_file_gives(struct slice content, const char *expected) {
    const char *result = fetch((struct secret){.file = file_with(content)});

    if (expected[0] == '!')
        assert_contains(result, expected + 1);
    else
        ck_assert_str_eq(result, expected);
}

static const char *run(const char *program, const char *first, const char *second) {
    char words[3][256];
    char *command[] = {strcpy(words[0], program), strcpy(words[1], first), strcpy(words[2], second), NULL};

    return fetch((struct secret){.command = command});
}

static void assert_script_fails(const char *script, const char *cause) {
    const char *result = run("sh", "-c", script);

    assert_contains(result, cause);
}

START_TEST(a_file_works_however_it_was_saved) {
    assert_file_gives(BYTES("p\xc3\xa4ss"), "p\xc3\xa4ss");
    assert_file_gives(BYTES("p\xc3\xa4ss\n"), "p\xc3\xa4ss");
    assert_file_gives(BYTES("\xef\xbb\xbfp\xc3\xa4ss\r\n\r\n"), "p\xc3\xa4ss");
    assert_file_gives(BYTES("\np\xc3\xa4ss\r"), "p\xc3\xa4ss");
    assert_file_gives(BYTES("\xff\xfep\0\xe4\0s\0s\0\r\0\n\0"), "p\xc3\xa4ss");
    assert_file_gives(BYTES(" # 'a' \\ \n"), " # 'a' \\ ");
}
END_TEST

START_TEST(a_file_that_is_not_one_password_is_refused) {
    assert_file_gives(BYTES("\r\n"), "!it is empty");
    assert_file_gives(BYTES("hunter2\nhunter2\n"), "!more than one line");
    assert_file_gives(BYTES("hunter2\xe4"), "!not UTF-8");
    assert_file_gives(BYTES("hunter2\0x"), "!not text");
}
END_TEST

START_TEST(a_relative_name_is_a_credential) {
    char *path = file_with(BYTES("secret\n"));
    struct secret relative = {.file = strrchr(path, '/') + 1};

    unsetenv("CREDENTIALS_DIRECTORY");
    ck_assert_ptr_nonnull(strstr(fetch(relative), "LoadCredential="));
    setenv("CREDENTIALS_DIRECTORY", "/proc/self/fd", 1);
    ck_assert_str_eq(fetch(relative), "secret");
    ck_assert_str_eq(fetch((struct secret){.file = path}), "secret");
}
END_TEST

START_TEST(a_command_gets_its_arguments_as_they_are_and_nothing_of_the_daemons) {
    sigset_t all;

    ck_assert_str_eq(run("printf", "%s\\r\\n", "$HOME; * 'a'"), "$HOME; * 'a'");

    setenv("NOTIFY_SOCKET", "set", 1);
    setenv("KEPT", "kept", 1);
    ck_assert_str_eq(run("sh", "-c", "echo $NOTIFY_SOCKET$KEPT"), "kept");

    ck_assert_int_eq(dup2(open("/dev/null", O_RDONLY), 77), 77);
    ck_assert_str_eq(run("sh", "-c", "test -e /proc/self/fd/77 || echo closed"), "closed");

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    (void)signal(SIGPIPE, SIG_IGN);
    ck_assert_str_eq(run("grep", "SigBlk", "/proc/self/status"), "SigBlk:\t0000000000000000");
    assert_script_fails("kill -PIPE $$; echo hunter2", "killed by signal 13");
}
END_TEST

START_TEST(a_failing_command_is_named_without_its_output) {
    assert_script_fails("echo hunter2; echo hunter2 >&2; exit 3", "\"sh\" failed: it exited with status 3");
    assert_script_fails("yes hunter2", "more than 64 KiB");
    assert_script_fails("true", "it is empty");
    ck_assert_ptr_nonnull(strstr(run("echo hunter2", "", ""), "No shell is used"));
    ck_assert(waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD);
}
END_TEST

static void run_stubborn_script(void *script) {
    assert_script_fails(script, "was killed");
}

/* The thread's deadline stands in for the ten seconds. */
START_TEST(a_command_that_hangs_is_killed_with_its_children) {
    char scripts[][64] = {"trap '' TERM; sleep 600 & wait", "echo hunter2; exec >&-; sleep 600 & wait"};

    prctl(PR_SET_CHILD_SUBREAPER, 1);
    for (size_t i = 0; i < COUNT_OF(scripts); i++) {
        struct thread *thread = thread_start("secret", run_stubborn_script, scripts[i]);
        thread_stop(thread, clock_ms() + 200);
        thread_free(thread);
    }
    for (int status = 0; wait(&status) > 0;)
        ck_assert_int_eq(WTERMSIG(status), SIGKILL);
}
END_TEST

UNIT_MAIN(a_file_works_however_it_was_saved, a_file_that_is_not_one_password_is_refused,
          a_relative_name_is_a_credential,
          a_command_gets_its_arguments_as_they_are_and_nothing_of_the_daemons,
          a_failing_command_is_named_without_its_output, a_command_that_hangs_is_killed_with_its_children)
