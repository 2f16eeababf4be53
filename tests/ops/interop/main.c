/* test_exchange [PATTERN] runs the tests whose names match, with * and ? as wildcards. */
#include "tests/ops/interop/suites.h"

olk_job *job;

void check_values(olk_tensor *tensor, const double *expected, int64_t count, const char *file, int line) {
    double *values = test_calloc((size_t)count + 1, sizeof *values);
    olk_status status = olk_tensor_read(tensor, values, OLK_F64, count);
    test_check_job_ok(job, file, line);
    assert_int_equal(status, OLK_OK);
    for (int64_t i = 0; i < count; i++)
        test_check_near(values[i], expected[i], 0, "an element", file, line);
    test_free(values);
}

int main(int argc, char **argv) {
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    job = test_job_create(NULL);
    int failed = test_strided();
    failed += test_files();
    failed += test_dlpack();
    return olk_job_destroy(job, NULL) != OLK_OK || failed != 0;
}
