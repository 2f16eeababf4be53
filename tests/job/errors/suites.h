/* Each returns how many of its tests failed. */
#ifndef OLK_TESTS_JOB_ERRORS_SUITES_H
#define OLK_TESTS_JOB_ERRORS_SUITES_H

#include "tests/job/errors/mlp.h"

#define SHARDED_ON_FOUR "dp4 zero1, dp4 zero3, dp2 tp2 zero2, dp2 pp2 zero1 micro1"

/* These need four ranks. */
int test_one_fails(void);
int test_mismatches(void);
int test_patience(void);
int test_gpu_runtime(void);

/* These need two or more. */
int test_start_up(void);
int test_votes(void);
int test_recovery(void);
int test_leaks(void);
int test_every_point(void);

#endif
