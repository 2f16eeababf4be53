/* test_errors [--brief] SUITE... runs those suites. */
#include "tests/job/errors/suites.h"

#include <string.h>

static int run_suite(const char *name) {
    static const struct {
        const char *name;
        int (*run)(void);
    } suites[] = {{"one_fails", test_one_fails},
                  {"mismatches", test_mismatches},
                  {"patience", test_patience},
                  {"start_up", test_start_up},
                  {"votes", test_votes},
                  {"recovery", test_recovery},
                  {"leaks", test_leaks},
                  {"every_point", test_every_point},
                  {"gpu_runtime", test_gpu_runtime}};
    for (int i = 0; i < COUNT_OF(suites); i++)
        if (strcmp(name, suites[i].name) == 0)
            return suites[i].run();
    print_error("there is no suite named %s\n", name);
    return 1;
}

int main(int argc, char **argv) {
    harness_start();
    brief = argc > 1 && strcmp(argv[1], "--brief") == 0;
    int first = 1 + brief, failed = argc <= first;
    for (int i = first; i < argc; i++)
        failed += run_suite(argv[i]);
    return failed != 0;
}
