/* How a host's ranks share its cores and GPUs. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/topology.h"
#include "tests/support/support.h"

static int32_t mine[OLK_MAX_CPUS], users[OLK_MAX_CPUS];

static int threads_for(int first_core, int cores, int ranks_on_each) {
    for (int i = 0; i < OLK_MAX_CPUS; i++) {
        mine[i] = i >= first_core && i < first_core + cores;
        users[i] = ranks_on_each;
    }
    return olk_share_cores(mine, users);
}

static void ranks_divide_the_cores_that_they_are_bound_to(void **state) {
    (void)state;
    assert_int_equal(threads_for(0, 64, 1), 64);
    assert_int_equal(threads_for(32, 32, 4), 8);
    assert_int_equal(threads_for(0, 21, 7), 3);
    assert_int_equal(threads_for(0, 16, 3), 5);
    assert_int_equal(threads_for(5, 1, 1), 1);
    assert_int_equal(threads_for(0, 2, 8), 1);
}

static int threads_on(const char *variable, const char *description) {
    setenv(variable, description, 1);
    olk_topology *topology = olk_host_open(false, NULL);
    unsetenv(variable);
    assert_non_null(topology);
    olk_topology_mark_bound(topology, mine);
    olk_host_close(topology);
    return olk_share_cores(mine, mine);
}

static void a_core_counts_once_whatever_its_hardware_threads(void **state) {
    (void)state;
    assert_int_equal(threads_on("HWLOC_SYNTHETIC", "package:2 core:6 pu:4"), 12);
}

static void cores_outside_the_allocation_are_not_used(void **state) {
    (void)state;
    char path[4096];
    snprintf(path, sizeof path, "%s/data/hwloc/16amd64-8n2c-cpusets.xml", getenv("OARLOCK_SHARED") ?: ".");
    if (access(path, R_OK) != 0) {
        print_message("%s is absent\n", path);
        skip();
    }
    assert_int_equal(threads_on("HWLOC_XMLFILE", path), 10);
}

static void check_assignment(const uint64_t *near, int ranks, int gpus, const int *expected) {
    for (int rank = 0; rank < ranks; rank++)
        assert_int_equal(olk_assign_gpu(near, ranks, gpus, rank), expected[rank]);
}

static void ranks_get_a_near_gpu_each(void **state) {
    (void)state;
    check_assignment((uint64_t[]){0xf, 0xf, 0xf, 0xf}, 4, 4, (int[]){0, 1, 2, 3});
    /* Open MPI deals ranks to the sockets in turn. */
    check_assignment((uint64_t[]){0x3, 0xc, 0x3, 0xc}, 4, 4, (int[]){0, 2, 1, 3});
    /* A rank with no near GPU must not take one that is near a later rank. */
    check_assignment((uint64_t[]){0, 0x1, 0x1}, 3, 4, (int[]){1, 0, 2});
    check_assignment((uint64_t[]){0, 0, 0}, 3, 2, (int[]){0, 1, 0});
}

static void no_gpu_is_shared_while_another_is_free(void **state) {
    (void)state;
    uint64_t seed = 7, near[OLK_MAX_GPUS];
    for (int trial = 0; trial < 300; trial++) {
        int gpus = 1 + (int)test_random_below(&seed, OLK_MAX_GPUS),
            ranks = 1 + (int)test_random_below(&seed, gpus);
        for (int rank = 0; rank < ranks; rank++)
            near[rank] = (uint64_t)test_random_below(&seed, 4) << test_random_below(&seed, gpus);
        uint64_t taken = 0;
        for (int rank = 0; rank < ranks; rank++) {
            int gpu = olk_assign_gpu(near, ranks, gpus, rank);
            assert_in_range(gpu, 0, gpus - 1);
            taken |= (uint64_t)1 << gpu;
        }
        assert_int_equal(__builtin_popcountll(taken), ranks);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_divide_the_cores_that_they_are_bound_to),
        cmocka_unit_test(a_core_counts_once_whatever_its_hardware_threads),
        cmocka_unit_test(cores_outside_the_allocation_are_not_used),
        cmocka_unit_test(ranks_get_a_near_gpu_each),
        cmocka_unit_test(no_gpu_is_shared_while_another_is_free),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
