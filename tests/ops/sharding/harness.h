/* What the tests of sharded tensors share. They shard arrays on the host, so as not to rely on what they
 * test.
 */
#ifndef OLK_TESTS_OPS_SHARDING_HARNESS_H
#define OLK_TESTS_OPS_SHARDING_HARNESS_H

#include "tests/ops/array.h"

#define DATA OLK_AXIS_DATA
#define TENSOR OLK_AXIS_TENSOR
#define PIPELINE OLK_AXIS_PIPELINE
#define REPLICATED OLK_PLACED(OLK_REPLICATED)
#define PARTIAL OLK_PLACED(OLK_PARTIAL)
#define LOCAL OLK_PLACED(OLK_LOCAL)

/* The suites. Each returns the number of its tests that failed. */
int test_redistribute(void);
int test_rules(void);
int test_random_numbers(void);
int test_vocabulary(void);
int test_collectives(void);
int test_bad_calls(void);

extern int rank, ranks;
extern olk_job *job;
extern olk_model *model;

/* These return a job's options. The first puts all ranks along one axis. The second has a tensor-parallel
 * size of 2 if the count of ranks is even, and the rest is data-parallel. The third is for one rank of a mesh
 * on meta. */
olk_job_options options_along(olk_axis axis);
olk_job_options options_on_two_axes(void);
olk_job_options options_on_meta(int meta_rank, int data_ranks, int tensor_ranks);
/* Ends the job, if there is one, and starts another with an open scope. */
void start_job(olk_job_options options);
/* Destroys the model and the job, whatever its error. */
void end_job(void);
/* The teardown of every test: also frees its arrays, and fails if the job has an error. */
int end_test(void **state);
#define SHARDING_TEST(function) cmocka_unit_test_teardown(function, end_test)

typedef struct weight_spec {
    array values;
    olk_sharding sharding;
    bool frozen;
} weight_spec;

/* Replaces the model with one of these weights, which `weight` and `gradient_of` take by their index. */
void build_model(olk_dtype dtype, const weight_spec *specs, int count);
olk_tensor *weight(int index);
/* Returns the global gradient, summed over the data-parallel ranks. */
array gradient_of(int index);

/* Integers in [0, bound), which every dtype holds, and values in [-1, 1). Both are the same on all
 * ranks. */
array random_integers(olk_shape shape, int bound, uint64_t seed);
array random_values(olk_shape shape, uint64_t seed);

/* Where the shard of the rank `index` of `count` starts, in units. */
int64_t shard_start(int64_t units, int index, int count);
/* This rank's shard of an array that is replicated or sharded along an axis. */
array shard_of(array global, olk_axis axis, olk_sharding sharding);
/* A tensor that is replicated, sharded or partial along an axis. A partial one's values must be integers. */
olk_tensor *upload_placed(array global, olk_dtype dtype, olk_axis axis, olk_sharding sharding);

#define assert_sharding(tensor, axis, expected) check_sharding(tensor, axis, expected, __FILE__, __LINE__)
void check_sharding(olk_tensor *tensor, olk_axis axis, olk_sharding expected, const char *file, int line);
/* The same shape, and each element within `tolerance`. */
#define assert_arrays(actual, expected, tolerance)                                                           \
    check_arrays(actual, expected, tolerance, __FILE__, __LINE__)
void check_arrays(array actual, array expected, double tolerance, const char *file, int line);

#endif
