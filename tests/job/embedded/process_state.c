/* Checks that an embedded job leaves the process as it found it, and takes no more than its share of the
 * host. */
#include <omp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm/embedded.h"
#include "runtime/core/job.h"
#include "runtime/tensor/random.h"
#include "tests/job/embedded/embedded.h"
#include "tests/job/embedded/gpu_tools.h"

#define TEAM 3

typedef struct process_state {
    void (*handlers[NSIG])(int);
    sigset_t blocked;
    cpu_set_t affinity[TEAM]; /* of each thread of the program's OpenMP team */
    int threads, dynamic, levels, chunk, gpu;
    omp_sched_t schedule;
    uint64_t environment;
} process_state;

static void capture_process_state(process_state *seen) {
    memset(seen, 0, sizeof *seen);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        /* The simulator catches its kernels' bad addresses. */
        if (!(number == SIGSEGV && test_gpu_tools()) && sigaction(number, NULL, &action) == 0)
            seen->handlers[number] = action.sa_handler;
    }
    pthread_sigmask(SIG_BLOCK, NULL, &seen->blocked);
    seen->threads = omp_get_max_threads();
    seen->dynamic = omp_get_dynamic();
    seen->levels = omp_get_max_active_levels();
    omp_get_schedule(&seen->schedule, &seen->chunk);
    omp_set_dynamic(false);
#pragma omp parallel num_threads(TEAM)
    sched_getaffinity(0, sizeof(cpu_set_t), &seen->affinity[omp_get_thread_num()]);
    omp_set_dynamic(seen->dynamic);
    for (char **variable = environ; *variable; variable++)
        seen->environment = olk_key_with_text(seen->environment, *variable);
    seen->gpu = test_gpu_tools() ? test_gpu_tools()->current() : 0;
}

static process_state before;

#define LEAVES_NO_TRACE(call)                                                                                \
    do {                                                                                                     \
        process_state after;                                                                                 \
        call;                                                                                                \
        capture_process_state(&after);                                                                       \
        assert_memory_equal(&after, &before, sizeof after);                                                  \
    } while (0)

static void every_call_leaves_the_process_as_it_was(void **state) {
    (void)state;
    omp_set_num_threads(5);
    omp_set_dynamic(true);
    omp_set_schedule(omp_sched_guided, 7);
    capture_process_state(&before);
    olk_job_options options = test_job_options();
    options.threads = 2;
    olk_job *job;
    classifier net;
    LEAVES_NO_TRACE(job = embedded_job_on(MPI_COMM_WORLD, &options));
    LEAVES_NO_TRACE(net = classifier_create(job, 1));
    LEAVES_NO_TRACE(classifier_step(&net));
    LEAVES_NO_TRACE(classifier_step_by_block(&net));
    LEAVES_NO_TRACE(classifier_predict(&net, NO_GRAD));
    /* On cpu, this is large enough for a team of threads. */
    olk_tensor *square = olk_zeros(job, OLK_F32, test_gpu_tools() ? OLK_SHAPE(2, 2) : OLK_SHAPE(256, 256));
    LEAVES_NO_TRACE(olk_gelu(olk_matmul(square, square)));
    MPI_Barrier(MPI_COMM_WORLD);
    LEAVES_NO_TRACE(olk_add(square, NULL));
    LEAVES_NO_TRACE(assert_int_equal(olk_recover(job, NULL), OLK_OK));
    LEAVES_NO_TRACE(classifier_destroy(&net, (float[CLASSIFIER_WEIGHTS]){0}));
    omp_set_dynamic(false);
    int finalized;
    MPI_Finalized(&finalized);
    assert_false(finalized);
}

static void jobs_on_one_host_share_its_cores_and_memory(void **state) {
    (void)state;
    olk_job_options options = test_job_options();
    options.device = OLK_DEVICE_CPU;
    olk_job *job = embedded_job_on(MPI_COMM_SELF, &options);
    assert_int_equal(olk_host_neighbours(job).index, world_rank());
    assert_int_equal(olk_host_neighbours(job).count, 4);
    if (!getenv("OMP_NUM_THREADS"))
        assert_true(job->info.threads == 1 || 4 * (long)job->info.threads <= sysconf(_SC_NPROCESSORS_ONLN));
    assert_true(job->pool.usage.limit <= sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 4);
    assert_string_equal(job->info.warning, "");
    test_job_destroy(job);
}

static int gpu_of_job(MPI_Comm comm) {
    olk_job *job = embedded_job_on(comm, NULL);
    int gpu = job->device.index;
    assert_null(strstr(job->info.warning, "GPU"));
    test_job_destroy(job);
    return gpu;
}

static void jobs_on_one_host_take_different_gpus_or_the_programs(void **state) {
    (void)state;
    const gpu_tools *gpu = test_gpu_tools();
    if (!gpu) {
        skip();
        return;
    }
    MPI_Comm half = split_world();
    assert_int_equal(gpu_of_job(half), world_rank());
    assert_int_equal(gpu_of_job(MPI_COMM_SELF), world_rank());
    gpu->choose(3 - world_rank());
    assert_int_equal(gpu_of_job(half), 3 - world_rank());
    assert_int_equal(gpu->current(), 3 - world_rank());

    gpu->choose(5);
    olk_error error;
    olk_job_options options = test_job_options();
    assert_null(olk_job_create_on(half, &options, &error));
    assert_error(&error, OLK_ERROR_DEVICE, "2 ranks would share the GPU");
    gpu->choose(0);
    MPI_Comm_free(&half);
}

static olk_neighbours under_slurm(const char *tasks, const char *host) {
    static char *variables[4];
    char tasks_variable[64], host_variable[64], **programs = environ;
    snprintf(tasks_variable, sizeof tasks_variable, "SLURM_STEP_TASKS_PER_NODE=%s", tasks);
    snprintf(host_variable, sizeof host_variable, "SLURM_NODEID=%s", host);
    memcpy(variables, (char *[]){tasks_variable, host_variable, "SLURM_LOCALID=1", NULL}, sizeof variables);
    environ = variables;
    olk_neighbours found = olk_host_neighbours(&(olk_job){.embedded = true, .ranks[OLK_GROUP_HOST] = 1});
    environ = programs;
    return found;
}

static void slurms_list_of_tasks_is_read(void **state) {
    (void)state;
    static const struct {
        const char *tasks, *host;
        int expected;
    } rows[] = {{"8", "0", 8},
                {"4(x3),2,6(x2)", "2", 4},
                {"4(x3),2,6(x2)", "3", 2},
                {"4(x3),2,6(x2)", "5", 6},
                {"4(x3)", "3", 1},
                {"", "0", 1},
                {"4(x", "1", 1},
                {"8", "", 1},
                {"-2,x,", "1", 1}};
    for (int i = 0; i < COUNT_OF(rows); i++) {
        olk_neighbours found = under_slurm(rows[i].tasks, rows[i].host);
        assert_int_equal(found.count, rows[i].expected);
        assert_int_equal(found.index, rows[i].expected > 1);
    }
}

int run_process_state(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slurms_list_of_tasks_is_read),
        cmocka_unit_test(every_call_leaves_the_process_as_it_was),
        cmocka_unit_test(jobs_on_one_host_share_its_cores_and_memory),
        cmocka_unit_test(jobs_on_one_host_take_different_gpus_or_the_programs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
