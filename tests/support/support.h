/* What the test programs share: cmocka, a job on the device under test, and seeded random numbers. */
#ifndef OLK_TESTS_SUPPORT_H
#define OLK_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "oarlock.h"
#include "runtime/core/arithmetic.h"

/* The exit status that CTest reports as skipped. */
#define TEST_SKIPPED 77

/* The default options, on the device that OARLOCK_TEST_DEVICE names. */
olk_job_options test_job_options(void);

/* These fail the test, showing the error, unless all is well. NULL options mean test_job_options(). */
olk_job *test_job_create(const olk_job_options *options);
void test_job_destroy(olk_job *job);
#define assert_job_ok(job) test_check_job_ok(job, __FILE__, __LINE__)
void test_check_job_ok(olk_job *job, const char *file, int line);

/* Fails unless `error` has this kind and its message contains `text`. */
#define assert_error(error, kind, text) test_check_error(error, kind, text, __FILE__, __LINE__)
void test_check_error(const olk_error *error, olk_status kind, const char *text, const char *file, int line);

/* Fails unless |actual - expected| <= tolerance; NaN fails. */
#define assert_near(actual, expected, tolerance)                                                             \
    test_check_near(actual, expected, tolerance, #actual, __FILE__, __LINE__)
void test_check_near(double actual, double expected, double tolerance, const char *what, const char *file,
                     int line);

/* Advance `state`, which any seed starts, and return a value in [0, bound) or in [-1, 1). */
int64_t test_random_below(uint64_t *state, int64_t bound);
double test_random_real(uint64_t *state);

#endif
