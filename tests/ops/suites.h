/* The parts of the op tests. Each returns the number of its tests that failed. */
#ifndef OLK_TESTS_OPS_SUITES_H
#define OLK_TESTS_OPS_SUITES_H

#include "tests/ops/array.h"

int test_op_table(void);
int test_against_pytorch(void);
int test_maths(void);
int test_casts(void);
int test_dropout(void);
int test_bad_calls(void);
int test_memory(void);
int test_gather_calls(void);
int test_image_calls(void);

/* The default options, for a job of this process only. */
olk_job_options lone_job_options(void);
/* A job that lasts until end_test; NULL options mean lone_job_options(). */
olk_job *job_for_test(const olk_job_options *options);
/* The teardown of every test: destroys its jobs and frees its arrays, whether or not it passed. */
int end_test(void **state);
#define OP_TEST(function) cmocka_unit_test_teardown(function, end_test)

#endif
