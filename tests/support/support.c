#include "tests/support/support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void fail_with(const char *what, const olk_error *error, const char *file, int line) {
    char text[OLK_ERROR_TEXT_SIZE];
    olk_error_format(error, text, sizeof text);
    print_error("%s:%d: %s: %s\n", file, line, what, text);
    _fail(file, line);
}

olk_job_options test_job_options(void) {
    const char *device = getenv("OARLOCK_TEST_DEVICE");
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = device && strcmp(device, "cuda") == 0 ? OLK_DEVICE_CUDA : OLK_DEVICE_CPU;
    return options;
}

olk_job *test_job_create(const olk_job_options *options) {
    olk_job_options defaults = test_job_options();
    olk_error error;
    olk_job *job = olk_job_create(options ? options : &defaults, &error);
    if (!job)
        fail_with("no job", &error, __FILE__, __LINE__);
    return job;
}

void test_job_destroy(olk_job *job) {
    /* A wrong fast path would otherwise pass, behind the one that took over from it. */
    for (int i = 0; olk_job_warning(job, i); i++)
        if (strstr(olk_job_warning(job, i), "from the plain"))
            fail_msg("%s", olk_job_warning(job, i));
    olk_error error;
    if (olk_job_destroy(job, &error) != OLK_OK)
        fail_with("the job failed", &error, __FILE__, __LINE__);
}

void test_check_job_ok(olk_job *job, const char *file, int line) {
    if (olk_job_status(job) != OLK_OK)
        fail_with("the job failed", olk_job_error(job), file, line);
}

void test_check_error(const olk_error *error, olk_status kind, const char *text, const char *file, int line) {
    if (error && error->kind == kind && strstr(error->message, text))
        return;
    print_error("%s:%d: expected an error of kind %s with \"%s\"\n", file, line, olk_status_name(kind), text);
    if (error)
        fail_with("but got", error, file, line);
    _fail(file, line);
}

void test_check_near(double actual, double expected, double tolerance, const char *what, const char *file,
                     int line) {
    if (fabs(actual - expected) <= tolerance)
        return;
    print_error("%s:%d: %s is %.9g, not within %.3g of %.9g\n", file, line, what, actual, tolerance,
                expected);
    _fail(file, line);
}

/* SplitMix64. */
static uint64_t next_random(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return bits ^ bits >> 31;
}

int64_t test_random_below(uint64_t *state, int64_t bound) {
    return (int64_t)(next_random(state) % (uint64_t)bound);
}

double test_random_real(uint64_t *state) {
    return (double)(next_random(state) >> 11) * 0x1p-52 - 1;
}
