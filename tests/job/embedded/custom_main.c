/* Runs the tests of custom ops, on three ranks. */
#include "tests/job/embedded/custom_ops.h"

int main(int argc, char **argv) {
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return run_bad_ops() || run_placed_ops() || run_trained_ops() || run_failing_ops();
}
