/* Checks the affinity of two ranks that see MIG slices of GPUs. A slice has its own UUID, but the PCI address
 * of its GPU. */
#include <stdio.h>
#include <stdlib.h>

#include "comm/affinity.h"
#include "runtime/core/job.h"
#include "tests/support/support.h"

#define SLICES_A_GPU 2

static olk_job *job;

static olk_result describe_slice(olk_device *device, int index, olk_device_info *info) {
    (void)device;
    *info = (olk_device_info){.name = "a MIG slice", .uuid = {(char)(1 + index)}};
    snprintf(info->pci, sizeof info->pci, "0000:%02x:00.0", 0xe0 + index / SLICES_A_GPU);
    return OLK_DONE;
}

/* Assigns the job's affinities again, among these slices. Returns how many ranks share this one's memory. */
static int assign_among_slices(int first, int count) {
    static const olk_device_table slices = {.describe = describe_slice};
    olk_release_affinity(job);
    return olk_apply_affinity(&(olk_call){.job = job, .origin = {.op = "olk_job_create"}},
                              &(olk_gpu_view){&slices, count, .first = first});
}

static int create_job(void **state) {
    (void)state;
    unsetenv("OARLOCK_SHARE_GPU");
    unsetenv("NCCL_HOSTID");
    job = test_job_create(NULL);
    return 0;
}

static int destroy_job(void **state) {
    (void)state;
    test_job_destroy(job);
    return 0;
}

static void slices_of_one_gpu_are_refused(void **state) {
    (void)state;
    assign_among_slices(olk_job_rank(job, OLK_AXIS_WORLD), 1);
    assert_int_equal(olk_barrier(job, OLK_AXIS_WORLD), OLK_ERROR_DEVICE);
    assert_error(olk_job_error(job), OLK_ERROR_DEVICE,
                 "2 ranks would use MIG slices of the GPU at 0000:e0:00.0");
    assert_int_equal(olk_recover(job, NULL), OLK_OK);
}

static void slices_that_may_share_a_gpu_keep_their_own_memory(void **state) {
    (void)state;
    setenv("OARLOCK_SHARE_GPU", "1", 1);
    assert_int_equal(assign_among_slices(olk_job_rank(job, OLK_AXIS_WORLD), 1), 1);
    assert_job_ok(job);
    assert_non_null(getenv("NCCL_HOSTID"));
}

static void slices_of_different_gpus_are_preferred(void **state) {
    (void)state;
    assert_int_equal(assign_among_slices(0, 2 * SLICES_A_GPU), 1);
    assert_job_ok(job);
    const olk_seating *seating = olk_job_seating(job);
    assert_string_not_equal(olk_seating_seat(seating, 0)->gpu, olk_seating_seat(seating, 1)->gpu);
    assert_null(getenv("NCCL_HOSTID"));
}

#define WITH_JOB(test) cmocka_unit_test_setup_teardown(test, create_job, destroy_job)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_JOB(slices_of_one_gpu_are_refused),
        WITH_JOB(slices_that_may_share_a_gpu_keep_their_own_memory),
        WITH_JOB(slices_of_different_gpus_are_preferred),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
