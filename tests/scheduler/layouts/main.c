/* test_layouts [--exhaustive] [--only PATTERN] [LAYOUT...]
 *
 * Runs the tests that suit the launch and the device. LAYOUTs, such as "dp2 tp2 zero3", stand in for the
 * matrix and the random models. PATTERN picks tests by name, with * and ? as wildcards. */
#include "tests/scheduler/layouts/suites.h"

#include <getopt.h>

#include "tests/io/scratch.h"

static void add_tests(bool exhaustive, char **layouts, int layout_count) {
    if (layout_count > 0) {
        add_matrix_sample(layouts, layout_count);
    } else {
        add_matrix(exhaustive);
        add_random_models(exhaustive ? 200 : 5);
    }
    add_precision_and_files();
    add_awkward_sizes();
    add_blocks();
    add_forward();
    add_ranges();
    add_replicas();
    add_refusals();
    add_stages();
    add_memory();
    add_overlap();
}

int main(int argc, char **argv) {
    static const struct option options[] = {
        {"exhaustive", no_argument, NULL, 'e'}, {"only", required_argument, NULL, 'o'}, {0}};
    bool exhaustive = false;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == '?')
            return 2;
        if (option == 'o')
            cmocka_set_test_filter(optarg);
        exhaustive |= option == 'e';
    }
    add_tests(exhaustive, argv + optind, argc - optind);

    /* Each rank has a folder of its own, and rank 0's gets a job's exports. */
    void *folder;
    if (scratch_enter(&folder) != 0)
        return 1;
    int failed = run_added_tests("layouts");
    return scratch_leave(&folder) != 0 || failed != 0;
}
