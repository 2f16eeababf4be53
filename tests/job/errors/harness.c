#include "tests/job/errors/harness.h"

#include <dlfcn.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int rank, ranks;
bool brief;
const olk_sim_probe *simulator;

void harness_start(void) {
    assert_int_equal(olk_world_start(&rank, &ranks, NULL), OLK_OK);
    const char *path = getenv("OARLOCK_CUDA_PLUGIN");
    void *plugin = path ? dlopen(path, RTLD_NOW) : NULL;
    simulator = plugin ? dlsym(plugin, OLK_SIM_PROBE) : NULL;
}

double short_timeout(void) {
    if (test_job_options().device == OLK_DEVICE_CUDA && !simulator)
        return 15;
#ifdef __SANITIZE_ADDRESS__
    return 5;
#else
    return 2;
#endif
}

void sleep_for(double seconds) {
    usleep((useconds_t)(1e6 * seconds));
}

/* MPI's own waits spin, and there may be more ranks than cores. */
static void sleep_until_done(MPI_Request *request) {
    for (int done; MPI_Test(request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done;)
        sleep_for(100e-6);
}

int sum_over_ranks(int value) {
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    sleep_until_done(&request);
    return value;
}

void meet(void) {
    sum_over_ranks(0);
}

bool is_same_everywhere(const void *data, size_t bytes) {
    void *first_ranks = memcpy(test_malloc(bytes), data, bytes);
    MPI_Request request;
    MPI_Ibcast(first_ranks, (int)bytes, MPI_BYTE, 0, MPI_COMM_WORLD, &request);
    sleep_until_done(&request);
    bool differs = memcmp(first_ranks, data, bytes) != 0;
    test_free(first_ranks);
    return sum_over_ranks(differs) == 0;
}

olk_job *create_with_variable(const char *name, const char *value, const olk_job_options *options,
                              olk_error *error) {
    const char *usual = getenv(name);
    char *before = usual ? strdup(usual) : NULL;
    if (value)
        setenv(name, value, 1);
    olk_job *job = olk_job_create(options, error);
    before ? setenv(name, before, 1) : unsetenv(name);
    free(before);
    return job;
}

olk_job *create_with_faults(const char *faults) {
    olk_job_options options = layout_job_options(tested_layout);
    options.deterministic = true;
    olk_error error;
    olk_job *job = create_with_variable("OARLOCK_FAULT", faults, &options, &error);
    if (!job)
        fail_msg("no job: %s", error.message);
    return job;
}

void run_out_of_memory(olk_job *job) {
    assert_true(olk_tensor_failed(olk_zeros(job, OLK_U8, OLK_SHAPE((int64_t)1 << 50))));
}

olk_status raise_own_error(olk_job *job) {
    olk_error error;
    olk_error_set(&error, OLK_ERROR_USER, "rank %d gives up", rank);
    return olk_raise(job, &error);
}

void check_shared(const olk_error *error, olk_status kind, const char *text, const char *file, int line) {
    test_check_error(error, kind, text, file, line);
    if (error->fatal || !is_same_everywhere(error, sizeof *error)) {
        print_error("%s:%d: rank %d has an error that is %s: %s\n", file, line, rank,
                    error->fatal ? "fatal" : "not every rank's", error->message);
        _fail(file, line);
    }
}

int64_t recover_and_check(olk_job *job) {
    int64_t next_step = 0;
    if (olk_recover(job, &next_step) != OLK_OK)
        fail_msg("no recovery: %s", olk_job_error(job)->message);
    int32_t mine[] = {1, rank}, sums[2];
    olk_scope_begin(job);
    olk_tensor *values = olk_tensor_from(job, mine, OLK_I32, OLK_SHAPE(2), OLK_LOCAL);
    olk_tensor_read(olk_all_reduce(values, OLK_AXIS_WORLD, OLK_SUM), sums, OLK_I32, 2);
    olk_scope_end(job);
    assert_job_ok(job);
    assert_int_equal(sums[0], ranks);
    assert_int_equal(sums[1], ranks * (ranks - 1) / 2);
    /* No rank's next error may overtake these checks. */
    assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_OK);
    return next_step;
}
