/* test_ops [PATTERN] runs the tests whose names match, with * and ? as wildcards: test_ops
 * 'attention*window*'. */
#include <stdlib.h>
#include <string.h>

#include "tests/ops/suites.h"

enum {
    MAX_JOBS = 16
};

static olk_job *jobs[MAX_JOBS];
static int job_count;

olk_job_options lone_job_options(void) {
    olk_job_options options = test_job_options();
    options.alone = true;
    return options;
}

olk_job *job_for_test(const olk_job_options *options) {
    olk_job_options defaults = lone_job_options();
    assert_true(job_count < MAX_JOBS);
    olk_job *job = test_job_create(options ? options : &defaults);
    return jobs[job_count++] = job;
}

int end_test(void **state) {
    (void)state;
    while (job_count)
        olk_job_destroy(jobs[--job_count], NULL);
    arena_free();
    return 0;
}

/* OARLOCK_CPU_ISA only sets a limit. A processor that lacks that instruction set would silently test a lower
 * one. */
static bool runs_the_chosen_isa(const char *isa) {
    olk_job_info info = OLK_JOB_INFO_INIT;
    assert_int_equal(olk_job_describe(job_for_test(NULL), &info), OLK_OK);
    end_test(NULL);
    return strstr(strrchr(info.device_name, '('), isa);
}

int main(int argc, char **argv) {
    const char *isa = getenv("OARLOCK_CPU_ISA");
    if (isa && test_job_options().device == OLK_DEVICE_CPU && !runs_the_chosen_isa(isa)) {
        print_message("skipped: this processor cannot run the %s kernels\n", isa);
        return TEST_SKIPPED;
    }
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    int failed = test_op_table();
    failed += test_against_pytorch();
    failed += test_maths();
    failed += test_casts();
    failed += test_dropout();
    failed += test_bad_calls();
    failed += test_memory();
    failed += test_gather_calls();
    failed += test_image_calls();
    return failed != 0;
}
