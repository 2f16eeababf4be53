/* Gives each bad call a job of its own, and checks the error that it leaves. */
#include "tests/ops/refusals.h"

#include <string.h>

olk_job *job;
olk_model *model;
bool on_device;
static int wrong_rows;

void begin_bad_call(void) {
    olk_job_options options = lone_job_options();
    if (!on_device)
        options.device = OLK_DEVICE_CPU;
    job = job_for_test(&options);
    olk_scope_begin(job);
}

void end_bad_call(bool failed, olk_status kind, const char *text, const char *file, int line) {
    const olk_error *error = olk_job_error(job);
    if (!failed || !error || error->kind != kind || !strstr(error->message, text) || error->line != line ||
        strcmp(error->file, file) != 0 || strncmp(error->op, "olk_", 4) != 0) {
        char got[OLK_ERROR_TEXT_SIZE] = "no error";
        if (error)
            olk_error_format(error, got, sizeof got);
        print_error("%s:%d: expected a failed tensor and a %s error with \"%s\" from here; got %s%s\n", file,
                    line, olk_status_name(kind), text, failed ? "" : "a tensor and ", got);
        wrong_rows++;
    }
    olk_scope_end(job);
    olk_model_destroy(model);
    model = NULL;
    end_test(NULL);
}

void assert_all_were_refused(void) {
    int wrong = wrong_rows;
    wrong_rows = 0;
    on_device = false;
    assert_int_equal(wrong, 0);
}

olk_tensor *index_pair(int64_t value) {
    return olk_tensor_from(job, (int64_t[]){0, value}, OLK_I64, OLK_SHAPE(2), OLK_REPLICATED);
}
