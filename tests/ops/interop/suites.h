/* What the tests of tensors' ways in and out share. */
#ifndef OLK_TESTS_OPS_INTEROP_SUITES_H
#define OLK_TESTS_OPS_INTEROP_SUITES_H

#include "tests/io/scratch.h"

/* On the device under test, for all of them. */
extern olk_job *job;

/* Fails unless the job has this error, and recovers. */
#define assert_refused(kind, text)                                                                           \
    (assert_error(olk_job_error(job), kind, text), assert_true(olk_recover(job, NULL) == OLK_OK))

/* Fails unless the tensor has exactly these values, in row-major order. */
#define assert_values(tensor, ...)                                                                           \
    check_values(tensor, (const double[]){__VA_ARGS__}, COUNT_OF(((const double[]){__VA_ARGS__})), __FILE__, \
                 __LINE__)
void check_values(olk_tensor *tensor, const double *expected, int64_t count, const char *file, int line);

int test_strided(void);
int test_files(void);
int test_dlpack(void);

#endif
