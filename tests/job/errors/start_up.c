/* A failure inside olk_job_create leaves every rank with no job, and with the same error. */
#include "tests/job/errors/suites.h"

#include <stdio.h>

static olk_error refused_with(const char *variable, const char *value, olk_device_kind device) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = device;
    olk_error error;
    assert_null(create_with_variable(variable, value, &options, &error));
    return error;
}

static olk_error refused_with_faults(const char *faults) {
    return refused_with("OARLOCK_FAULT", faults, test_job_options().device);
}

static void one_rank_fails_to_allocate_or_to_write(void **state) {
    (void)state;
    for (int failing = 0; failing < ranks; failing++) {
        bool writes = failing % 2;
        char fault[64];
        snprintf(fault, sizeof fault, "rank=%d,at=init,kind=%s", failing, writes ? "io" : "oom");
        olk_error error = refused_with_faults(fault);
        assert_shared(&error, writes ? OLK_ERROR_IO : OLK_ERROR_OUT_OF_MEMORY,
                      writes ? "No space" : "asked for");
        assert_int_equal(error.rank, failing);
        assert_string_equal(error.op, "olk_job_create");
    }
}

static void one_rank_has_no_gpu_or_no_plug_in(void **state) {
    (void)state;
    static const struct {
        const char *variable, *value, *text;
    } lacks[] = {{"OARLOCK_CUDA_PLUGIN", "./absent.so", "absent.so"},
                 {"CUDA_VISIBLE_DEVICES", "", "no GPU is visible"},
                 {"OARLOCK_SIM_DEVICES", "0", "no CUDA-capable device"}};
    if (!simulator)
        skip();
    for (int i = 0; i < 2 * COUNT_OF(lacks); i++) {
        int failing = i % ranks;
        olk_error error = refused_with(lacks[i / 2].variable, rank == failing ? lacks[i / 2].value : NULL,
                                       i % 2 ? OLK_DEVICE_AUTO : OLK_DEVICE_CUDA);
        assert_shared(&error, OLK_ERROR_NO_BACKEND, lacks[i / 2].text);
        assert_int_equal(error.rank, failing);
    }
}

static void a_bad_fault_is_refused(void **state) {
    (void)state;
    static const struct {
        const char *faults, *text;
    } bad[] = {
        {"oom", "'oom' needs one value"},
        {"rank=1 at=init kind=oom", "'rank' needs one value"},
        {"rank=1,at=forward", "needs rank, at and kind"},
        {"rank=one,at=forward,kind=oom", "rank=one is not a whole number"},
        {"rank=1,step=-3,at=forward,kind=oom", "step=-3 is not a whole number"},
        {"rank=1,step=99999999999999999999,at=forward,kind=oom", "is not a whole number"},
        {"rank=64,at=forward,kind=oom", "rank=64 is not among"},
        {"rank=1,at=sideways,kind=oom", "at=sideways is not init,"},
        {"rank=1,at=forward,kind=%s", "kind=%s is not oom,"},
        {"rank=1,when=3,at=forward,kind=oom", "'when' is not rank,"},
        {"rank=0,at=forward,kind=oom;rank=1,at=save,kind=nan", "at=save takes the kinds io,"},
        {"rank=0,at=forward,kind=oom,rank=1,at=backward,kind=nan", "rank comes twice"},
    };
    for (int i = 0; i < COUNT_OF(bad); i++) {
        olk_error error = refused_with_faults(i % 2 || rank == 1 ? bad[i].faults : NULL);
        assert_shared(&error, OLK_ERROR_ARGUMENT, bad[i].text);
    }
}

static void a_fault_may_have_blanks_and_a_last_separator(void **state) {
    (void)state;
    olk_job *job = create_with_faults(" kind = io, at = save, rank = 1, ;\r\n");
    assert_int_equal(olk_save_begin(job), OLK_ERROR_IO);
    assert_int_equal(olk_job_destroy(job, NULL), OLK_ERROR_IO);
}

int test_start_up(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_rank_fails_to_allocate_or_to_write),
        cmocka_unit_test(one_rank_has_no_gpu_or_no_plug_in),
        cmocka_unit_test(a_bad_fault_is_refused),
        cmocka_unit_test(a_fault_may_have_blanks_and_a_last_separator),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
