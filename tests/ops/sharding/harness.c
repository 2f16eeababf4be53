/* Sets up the jobs and models of the sharding tests, and shards arrays on the host. */
#include "tests/ops/sharding/harness.h"

#include <math.h>
#include <stdlib.h>

int rank, ranks;
olk_job *job;
olk_model *model;

olk_job_options options_along(olk_axis axis) {
    olk_job_options options = test_job_options();
    options.tensor_ranks = axis == TENSOR ? ranks : 1;
    options.pipeline_ranks = axis == PIPELINE ? ranks : 1;
    return options;
}

olk_job_options options_on_two_axes(void) {
    olk_job_options options = test_job_options();
    options.tensor_ranks = ranks % 2 ? ranks : 2;
    return options;
}

olk_job_options options_on_meta(int meta_rank, int data_ranks, int tensor_ranks) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = OLK_DEVICE_META;
    options.meta_rank = meta_rank;
    options.meta_ranks = data_ranks * tensor_ranks;
    options.tensor_ranks = tensor_ranks;
    return options;
}

static olk_status destroy_all(olk_error *error) {
    olk_model_destroy(model);
    olk_status status = olk_job_destroy(job, error);
    model = NULL;
    job = NULL;
    return status;
}

static void end_sound_job(void) {
    olk_error error;
    if (destroy_all(&error) != OLK_OK)
        fail_msg("%s at %s:%d: %s", error.op, error.file, error.line, error.message);
}

void start_job(olk_job_options options) {
    end_sound_job();
    job = test_job_create(&options);
    olk_scope_begin(job);
}

void end_job(void) {
    destroy_all(NULL);
}

int end_test(void **state) {
    (void)state;
    arena_free();
    end_sound_job();
    return 0;
}

void build_model(olk_dtype dtype, const weight_spec *specs, int count) {
    olk_scope_end(job);
    olk_model_destroy(model);
    model = olk_model_create(job, dtype);
    for (int i = 0; i < count; i++) {
        olk_parameter_options options = OLK_PARAMETER_OPTIONS_INIT;
        options.sharding = specs[i].sharding;
        options.frozen = specs[i].frozen;
        olk_model_add_parameter(model, (char[]){(char)('a' + i), 0}, specs[i].values.shape, &options);
    }
    olk_model_build(model, OLK_WEIGHTS_ZERO);
    for (int i = 0; i < count; i++)
        array_write(olk_model_parameter(model, i), specs[i].values);
    assert_job_ok(job);
    olk_scope_begin(job);
}

olk_tensor *weight(int index) {
    return olk_parameter_tensor(olk_model_parameter(model, index));
}

array gradient_of(int index) {
    return array_read_gradient(job, olk_model_parameter(model, index));
}

array random_integers(olk_shape shape, int bound, uint64_t seed) {
    array values = array_new(shape);
    for (int64_t i = 0; i < values.count; i++)
        values.at[i] = (double)test_random_below(&seed, bound);
    return values;
}

array random_values(olk_shape shape, uint64_t seed) {
    array values = array_new(shape);
    for (int64_t i = 0; i < values.count; i++)
        values.at[i] = round_to(OLK_F32, test_random_real(&seed));
    return values;
}

/* Units are dealt out like cards. */
int64_t shard_start(int64_t units, int index, int count) {
    int64_t before = 0;
    for (int64_t unit = 0; unit < units; unit++)
        before += unit % count < index;
    return before;
}

array shard_of(array global, olk_axis axis, olk_sharding sharding) {
    if (sharding.placement != OLK_SHARDED)
        return global;
    int own = olk_job_rank(job, axis), count = olk_job_ranks(job, axis);
    int64_t size = global.shape.size[sharding.dim], inner = 1;
    int64_t first = shard_start(size / sharding.unit, own, count) * sharding.unit;
    int64_t end = shard_start(size / sharding.unit, own + 1, count) * sharding.unit;
    for (int dim = sharding.dim + 1; dim < global.shape.dims; dim++)
        inner *= global.shape.size[dim];
    olk_shape shape = global.shape;
    shape.size[sharding.dim] = end - first;
    array shard = array_new(shape);
    for (int64_t i = 0, taken = 0; i < global.count; i++)
        if (i / inner % size >= first && i / inner % size < end)
            shard.at[taken++] = global.at[i];
    return shard;
}

/* Each value is dealt out in ones, starting from another rank for each element. */
static array term_of(array global, olk_axis axis) {
    int count = olk_job_ranks(job, axis);
    array term = array_new(global.shape);
    for (int64_t i = 0; i < global.count; i++)
        term.at[i] = floor((global.at[i] + (double)((i + olk_job_rank(job, axis)) % count)) / count);
    return term;
}

olk_tensor *upload_placed(array global, olk_dtype dtype, olk_axis axis, olk_sharding sharding) {
    array own = sharding.placement == OLK_PARTIAL ? term_of(global, axis) : shard_of(global, axis, sharding);
    return olk_from_shard(array_upload(job, own, dtype, OLK_REPLICATED), axis, sharding,
                          global.shape.size[sharding.dim]);
}

void check_sharding(olk_tensor *tensor, olk_axis axis, olk_sharding expected, const char *file, int line) {
    test_check_job_ok(job, file, line);
    olk_sharding actual = olk_tensor_sharding(tensor, axis);
    if (actual.placement == expected.placement && olk_tensor_placement(tensor, axis) == expected.placement &&
        (expected.placement != OLK_SHARDED || (actual.dim == expected.dim && actual.unit == expected.unit)))
        return;
    print_error("%s:%d: placement, dim and unit are %d, %d, %lld and not %d, %d, %lld\n", file, line,
                actual.placement, actual.dim, (long long)actual.unit, expected.placement, expected.dim,
                (long long)expected.unit);
    _fail(file, line);
}

void check_arrays(array actual, array expected, double tolerance, const char *file, int line) {
    _assert_true(shapes_equal(actual.shape, expected.shape), "the shapes are equal", file, line);
    for (int64_t i = 0; i < actual.count; i++)
        test_check_near(actual.at[i], expected.at[i], tolerance, "an element", file, line);
}
