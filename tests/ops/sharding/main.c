/* test_sharding [PATTERN] runs the tests whose names match, on any number of ranks. */
#include "tests/ops/sharding/harness.h"

int main(int argc, char **argv) {
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    if (olk_world_start(&rank, &ranks, NULL) != OLK_OK)
        return 1;
    int failed = test_redistribute();
    failed += test_rules();
    failed += test_random_numbers();
    failed += test_vocabulary();
    failed += test_collectives();
    failed += test_bad_calls();
    return failed != 0;
}
