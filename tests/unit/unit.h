/* unit.h: the main() and the seeded randomness of a unit test. Each C file here is one program:
 *
 *     START_TEST(backoff_doubles) { ... } END_TEST
 *     UNIT_MAIN(backoff_doubles, backoff_has_a_ceiling)
 *
 * Every test starts from the same seed, which is printed. SEED=n repeats a run.
 */
#pragma once

#include <check.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* Uniform in [0, bound). */
static inline uint32_t unit_random(uint32_t bound) {
    return (uint32_t)(((uint64_t)(uint32_t)mrand48() * bound) >> 32);
}

static inline int unit_run(const char *name, const TTest *const *tests, size_t count) {
    const char *given = getenv("SEED");
    long seed = given && *given ? strtol(given, NULL, 10) : (long)time(NULL);
    printf("%s: SEED=%ld\n", name, seed);
    fflush(stdout);
    /* Check forks for each test, so each inherits this state. */
    srand48(seed);

    TCase *all = tcase_create("all");
    tcase_set_timeout(all, 120);
    for (size_t i = 0; i < count; i++)
        tcase_add_test(all, tests[i]);
    Suite *suite = suite_create(name);
    suite_add_tcase(suite, all);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

#define UNIT_MAIN(...)                                                                                       \
    int main(void) {                                                                                         \
        const TTest *const tests[] = {__VA_ARGS__};                                                          \
        return unit_run(__FILE__, tests, sizeof(tests) / sizeof(tests[0]));                                  \
    }
