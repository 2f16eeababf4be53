/* Checks affinity in real jobs. Two ranks are bound and unbound, and four ranks fill the mesh host by
 * host. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/runtime/topology/machines.h"
#include "tests/support/support.h"

static int rank, ranks;
static char machine_file[] = "/tmp/oarlock-machine-XXXXXX";

static uint64_t affinity(void) {
    olk_cpu_set cpus = {0};
    sched_getaffinity(0, sizeof cpus, (cpu_set_t *)cpus.words);
    return cpus.words[0];
}

static void assert_all_threads_on(uint64_t cpus) {
    int wrong = 0;
#pragma omp parallel num_threads(3) reduction(+ : wrong)
    wrong += affinity() != cpus;
    assert_int_equal(affinity(), cpus);
    assert_int_equal(wrong, 0);
}

static bool warns_of(const olk_seating *seating, const char *text) {
    for (int i = 0; olk_seating_warning(seating, i); i++)
        if (strstr(olk_seating_warning(seating, i), text))
            return true;
    return false;
}

/* CPUs 0 and 1 each pretend to be a socket. The simulator's first GPU is on the second socket. */
static int pretend(void **state) {
    (void)state;
    const test_part parts[] = {{1, "aa", "0000:1a:00.0", TEST_V100, NULL},
                               {0, "aa", "0000:1b:00.0", TEST_V100, NULL},
                               {1, "ab", "0000:2a:00.0", TEST_INFINIBAND, NULL},
                               {0, "ab", "0000:2b:00.0", TEST_INFINIBAND, NULL},
                               {0}};
    close(mkstemp(machine_file));
    test_machine_write(&(test_machine){2, 1, 1, 1, .parts = parts}, machine_file);
    setenv("HWLOC_XMLFILE", machine_file, 1);
    setenv("HWLOC_THISSYSTEM", "1", 1);
    setenv("OARLOCK_SIM_DEVICES", "2", 1);
    unsetenv("OMP_NUM_THREADS");
    olk_cpu_set both = {{3}};
    if ((affinity() & 3) == 3)
        sched_setaffinity(0, sizeof both, (cpu_set_t *)both.words);
    return 0;
}

static int stop_pretending(void **state) {
    (void)state;
    return unlink(machine_file);
}

static void need_two_cpus(void) {
    if (affinity() != 3)
        skip();
}

static void a_job_binds_all_threads_until_it_ends(void **state) {
    (void)state;
    need_two_cpus();
    olk_job_options options = test_job_options();
    bool on_gpu = options.device == OLK_DEVICE_CUDA;
    uint64_t mine = 1u << (on_gpu ? 1 - rank : rank);
    assert_all_threads_on(3);
    for (int round = 0; round < 2; round++) {
        olk_job *job = test_job_create(&options);
        assert_all_threads_on(mine);
        const olk_seat *seat = olk_seating_seat(olk_job_seating(job), rank);
        assert_true(seat->rank == rank && seat->own_cores && seat->cpus.words[0] == mine &&
                    seat->given.words[0] == 3);
        if (on_gpu)
            assert_string_equal(seat->gpu, rank == 0 ? "0000:1a:00.0" : "0000:1b:00.0");
        else
            assert_string_equal(seat->gpu, "");
        assert_string_equal(seat->nic, mine == 2 ? "0000:2a:00.0" : "0000:2b:00.0");
        assert_null(olk_seating_warning(olk_job_seating(job), 0));
        test_job_destroy(job);
        assert_all_threads_on(3);
    }
}

static void one_jobs_binding_is_not_taken_for_the_launchers(void **state) {
    (void)state;
    need_two_cpus();
    olk_job_options alone = test_job_options();
    alone.alone = true;
    olk_job *older = test_job_create(NULL), *newer = test_job_create(NULL), *lonely = test_job_create(&alone);
    uint64_t mine = affinity();
    assert_int_equal(__builtin_popcountll(mine), 1);
    assert_int_equal(olk_seating_seat(olk_job_seating(newer), rank)->given.words[0], 3);
    assert_null(olk_seating_warning(olk_job_seating(lonely), 0));
    test_job_destroy(lonely);
    test_job_destroy(older);
    assert_all_threads_on(mine);
    test_job_destroy(newer);
    assert_all_threads_on(3);
}

static void some_jobs_bind_nothing(void **state) {
    (void)state;
    need_two_cpus();
    for (int way = 0; way < 4; way++) {
        olk_job_options options = test_job_options();
        options.keep_binding = way == 0;
        options.alone = way == 1;
        options.device = way == 2 ? OLK_DEVICE_META : options.device;
        setenv("OARLOCK_BIND", way == 3 ? "0" : "1", 1);
        olk_job *job = test_job_create(&options);
        assert_all_threads_on(3);
        assert_int_equal(olk_job_seating(job) == NULL, way == 2);
        test_job_destroy(job);
    }
    unsetenv("OARLOCK_BIND");
}

static void all_ranks_hear_of_a_shared_gpu_before_one_is_opened(void **state) {
    (void)state;
    olk_job_options on_gpu = test_job_options(), on_cpu = OLK_JOB_OPTIONS_INIT;
    if (on_gpu.device != OLK_DEVICE_CUDA)
        skip();
    on_cpu.device = OLK_DEVICE_CPU;
    setenv("OARLOCK_SIM_DEVICES", "1", 1);
    olk_job *job = test_job_create(&on_cpu);
    olk_seating *seating = olk_job_survey(job, &on_gpu);
    assert_true(warns_of(seating, "share the GPU at 0000:1a:00.0"));
    olk_seating_destroy(seating);
    test_job_destroy(job);
    olk_error error;
    assert_null(olk_job_create(&on_gpu, &error));
    assert_error(&error, OLK_ERROR_DEVICE, "2 ranks would share the GPU at 0000:1a:00.0");

    setenv("OARLOCK_SIM_DEVICES", rank == 0 ? "1" : "2", 1);
    setenv("OARLOCK_SIM_DRIVER", rank == 0 ? "13000" : "13010", 1);
    job = test_job_create(&on_gpu);
    unsetenv("OARLOCK_SIM_DRIVER");
    olk_job_info info = OLK_JOB_INFO_INIT;
    olk_job_describe(job, &info);
    assert_non_null(strstr(info.warning, "rank 0 cannot see the GPU of rank 1"));
    assert_true(warns_of(olk_job_seating(job),
                         "rank 1 has a driver for CUDA 13.1, but rank 0 has a driver for CUDA 13.0;"));
    test_job_destroy(job);
}

/* Checks the world ranks along an axis, as that axis's collectives find them. */
static void assert_axis_holds(olk_job *job, olk_axis axis, const int32_t *expected) {
    int count = olk_job_ranks(job, axis);
    int32_t mine = rank, found[4];
    olk_tensor *all = olk_all_gather(olk_tensor_from(job, &mine, OLK_I32, OLK_SHAPE(1), OLK_LOCAL), axis);
    assert_int_equal(olk_tensor_read(all, found, OLK_I32, count), OLK_OK);
    assert_memory_equal(found, expected, count * sizeof *found);
    assert_int_equal(found[olk_job_rank(job, axis)], rank);
}

typedef enum expected_warning {
    NO_WARNING,
    GROUP_SPANS_HOSTS
} expected_warning;

static void check_mesh(const char *hosts, int tensor, int pipeline, const int32_t order[4],
                       expected_warning warning) {
    olk_job_options options = test_job_options();
    options.tensor_ranks = tensor;
    options.pipeline_ranks = pipeline;
    setenv("MOCK_HOSTS", hosts, 1);
    olk_job *job = test_job_create(&options);
    int data = 4 / tensor / pipeline, position = 0;
    for (int i = 0; i < 4; i++) {
        assert_int_equal(olk_job_world_rank(job, i / tensor / data, i / tensor % data, i % tensor), order[i]);
        position = order[i] == rank ? i : position;
    }
    assert_int_equal(olk_job_world_rank(job, pipeline, 0, 0), -1);
    assert_axis_holds(job, OLK_AXIS_WORLD, (int32_t[]){0, 1, 2, 3});
    assert_axis_holds(job, OLK_AXIS_TENSOR, order + position - position % tensor);
    if (tensor == 2)
        assert_axis_holds(job, pipeline == 2 ? OLK_AXIS_PIPELINE : OLK_AXIS_DATA,
                          (int32_t[]){order[position % 2], order[position % 2 + 2]});
    assert_int_equal(warns_of(olk_job_seating(job), "spans hosts"), warning == GROUP_SPANS_HOSTS);
    test_job_destroy(job);
}

static void tensor_groups_stay_on_a_host(void **state) {
    (void)state;
    check_mesh("aabb", 2, 1, (int32_t[]){0, 1, 2, 3}, NO_WARNING);
    check_mesh("abab", 2, 1, (int32_t[]){0, 2, 1, 3}, NO_WARNING);
    check_mesh("baab", 2, 2, (int32_t[]){0, 3, 1, 2}, NO_WARNING);
    check_mesh("abab", 4, 1, (int32_t[]){0, 1, 2, 3}, GROUP_SPANS_HOSTS);
    check_mesh("abaa", 2, 1, (int32_t[]){0, 2, 3, 1}, GROUP_SPANS_HOSTS);
}

int main(void) {
    if (olk_world_start(&rank, &ranks, NULL) != OLK_OK)
        return 1;
    const struct CMUnitTest on_two[] = {
        cmocka_unit_test(a_job_binds_all_threads_until_it_ends),
        cmocka_unit_test(one_jobs_binding_is_not_taken_for_the_launchers),
        cmocka_unit_test(some_jobs_bind_nothing),
        cmocka_unit_test(all_ranks_hear_of_a_shared_gpu_before_one_is_opened),
    };
    const struct CMUnitTest on_four[] = {cmocka_unit_test(tensor_groups_stay_on_a_host)};
    return ranks == 2 ? cmocka_run_group_tests(on_two, pretend, stop_pretending)
                      : cmocka_run_group_tests(on_four, NULL, NULL);
}
