/* Checks that, however a custom op's inputs are placed, its outputs and gradients equal those of the
 * library's ops on unsharded tensors. */
#include "tests/job/embedded/custom_ops.h"

#define MOST 256

typedef struct problem {
    op_kind kind;
    olk_axis axis;
    int count;
    olk_shape shapes[5];
    olk_sharding placements[5];
} problem;

/* Holds the op's float outputs, followed by its inputs' gradients. */
typedef struct answer {
    int count;
    float values[MOST];
} answer;

static void append(answer *so_far, olk_tensor *tensor) {
    olk_shape shape = olk_tensor_shape(tensor);
    int64_t count = 1;
    for (int i = 0; i < shape.dims; i++)
        count *= shape.size[i];
    assert_true(so_far->count + count <= MOST);
    olk_tensor_read(tensor, so_far->values + so_far->count, OLK_F32, count);
    so_far->count += (int)count;
}

/* Returns one tensor that depends on both of blend's float outputs. */
static olk_tensor *custom_blend(olk_tensor **inputs) {
    olk_custom_op op = custom_op(BLEND);
    olk_tensor *outputs[3];
    olk_custom_many(&op, &(op_settings){.kind = BLEND}, inputs, 5, outputs, 3);
    olk_shape shape = olk_tensor_shape(outputs[2]);
    int32_t columns[MOST];
    assert_int_equal(olk_tensor_dtype(outputs[2]), OLK_I32);
    olk_tensor_read(olk_replicate(outputs[2]), columns, OLK_I32, shape.size[0] * shape.size[1]);
    for (int i = 0; i < shape.size[0] * shape.size[1]; i++)
        assert_int_equal(columns[i], i % shape.size[1]);
    return olk_add(olk_replicate(outputs[0]), olk_gelu(olk_replicate(outputs[1])));
}

static olk_tensor *library_result(op_kind kind, olk_tensor **in) {
    if (kind != BLEND)
        return kind == PROJECT ? olk_linear(in[0], in[1], NULL) : olk_rms_norm(in[0], in[1], NORM_EPSILON);
    olk_tensor *products = olk_multiply(in[0], in[1]);
    olk_tensor *blend = olk_add(olk_add(olk_multiply(products, in[2]), in[3]), in[4]);
    return olk_add(blend, olk_gelu(olk_sum(products, OLK_AXES(0), false)));
}

static olk_tensor *custom_result(op_kind kind, olk_tensor **inputs) {
    if (kind == BLEND)
        return custom_blend(inputs);
    return olk_replicate(apply_custom(kind, inputs[0], inputs[1]));
}

static answer solve(olk_job *job, const problem *asked, implementation by) {
    olk_scope_begin(job);
    olk_tensor *tracked[5] = {0}, *inputs[5] = {0};
    for (int i = 0; i < asked->count; i++) {
        inputs[i] = tracked[i] = olk_track(random_tensor(job, asked->shapes[i], 10 + (uint64_t)i));
        if (by == CUSTOM_OP)
            inputs[i] = olk_redistribute(tracked[i], asked->axis, asked->placements[i]);
    }
    olk_tensor *result =
        by == CUSTOM_OP ? custom_result(asked->kind, inputs) : library_result(asked->kind, inputs);
    answer found = {0};
    append(&found, result);
    olk_backward_from(result, random_tensor(job, olk_tensor_shape(result), 99));
    for (int i = 0; i < asked->count; i++)
        append(&found, olk_all_reduce(olk_tensor_gradient(tracked[i]), OLK_AXIS_DATA, OLK_SUM));
    olk_scope_end(job);
    assert_job_ok(job);
    return found;
}

/* An input can be replicated, sharded along any dimension, or partial. The data axis has no partial choice,
 * because the sharding rule never all-reduces there. */
static int count_choices(const problem *asked, int input) {
    int choices = 1 + asked->shapes[input].dims;
    return asked->axis == OLK_AXIS_DATA ? choices : choices + 1;
}

static olk_sharding choice(const problem *asked, int input, int number) {
    if (number == 0)
        return OLK_PLACED(OLK_REPLICATED);
    return number <= asked->shapes[input].dims ? OLK_CUT(number - 1) : OLK_PLACED(OLK_PARTIAL);
}

/* Tries every pair of placements for the first two inputs, while any others cycle through theirs. */
static void check_placements(olk_job *job, problem asked) {
    answer expected = solve(job, &asked, LIBRARY_OPS);
    int firsts = count_choices(&asked, 0);
    for (int pair = 0; pair < firsts * count_choices(&asked, 1); pair++) {
        for (int i = 0; i < asked.count; i++)
            asked.placements[i] =
                choice(&asked, i, (i == 1 ? pair / firsts : pair + i) % count_choices(&asked, i));
        answer found = solve(job, &asked, CUSTOM_OP);
        assert_int_equal(found.count, expected.count);
        for (int i = 0; i < expected.count; i++)
            assert_near(found.values[i], expected.values[i], 2e-5);
    }
}

static olk_job *job_along(olk_axis axis) {
    olk_job_options options = test_job_options();
    assert_int_equal(olk_world_start(NULL, &options.tensor_ranks, NULL), OLK_OK);
    if (axis == OLK_AXIS_DATA)
        options.tensor_ranks = 1;
    return test_job_create(&options);
}

/* Sizes of 4 are sharded unevenly, and sizes of 2 leave one rank with an empty shard. */
static void any_placement_gives_the_same_answer(void **state) {
    (void)state;
    for (olk_axis axis = OLK_AXIS_DATA; axis <= OLK_AXIS_TENSOR; axis++) {
        olk_job *job = job_along(axis);
        int64_t rows = axis == OLK_AXIS_DATA ? 2 : 4, width = 6 - rows;
        olk_shape matrix = OLK_SHAPE(rows, width), row = OLK_SHAPE(width);
        check_placements(job, (problem){PROJECT, axis, 2, .shapes = {matrix, OLK_SHAPE(rows, width)}});
        check_placements(job, (problem){NORM, axis, 2, .shapes = {OLK_SHAPE(1, rows, width), row}});
        check_placements(job, (problem){BLEND, axis, 5, .shapes = {matrix, matrix, row, row, row}});
        test_job_destroy(job);
    }
}

static void assert_placed(olk_tensor *tensor, olk_placement placement, int dim) {
    olk_sharding found = olk_tensor_sharding(tensor, OLK_AXIS_TENSOR);
    assert_false(olk_tensor_failed(tensor));
    assert_int_equal(found.placement, placement);
    assert_int_equal(found.dim, dim);
}

static void shardings_that_the_op_accepts_are_kept(void **state) {
    (void)state;
    olk_job *job = job_along(OLK_AXIS_TENSOR);
    olk_tensor *full = random_tensor(job, OLK_SHAPE(6, 6), 1), *gain = random_tensor(job, OLK_SHAPE(6), 2);
    olk_tensor *rows = olk_redistribute(full, OLK_AXIS_TENSOR, OLK_CUT_IN(0, 2));
    olk_tensor *columns = olk_redistribute(full, OLK_AXIS_TENSOR, OLK_CUT(1));
    assert_placed(apply_custom(PROJECT, rows, full), OLK_SHARDED, 0);
    assert_placed(apply_custom(PROJECT, full, rows), OLK_SHARDED, 1);
    assert_int_equal(olk_tensor_sharding(apply_custom(PROJECT, full, rows), OLK_AXIS_TENSOR).unit, 2);
    assert_placed(apply_custom(PROJECT, full, columns), OLK_PARTIAL, 0);
    assert_placed(apply_custom(NORM, rows, gain), OLK_SHARDED, 0);
    assert_placed(apply_custom(NORM, columns, gain), OLK_REPLICATED, 0);
    assert_placed(apply_custom(NORM, olk_local_shard(rows), gain), OLK_LOCAL, 0);
    test_job_destroy(job);
}

static void a_view_used_twice_and_an_unused_output_get_the_right_gradients(void **state) {
    (void)state;
    olk_job *job = job_along(OLK_AXIS_DATA);
    olk_tensor *x =
        olk_track(olk_tensor_from(job, (float[]){1, 2, 3, 4}, OLK_F32, OLK_SHAPE(2, 2), OLK_LOCAL));
    olk_tensor *transposed = olk_transpose(x, 0, 1), *constant = random_tensor(job, OLK_SHAPE(2), 3),
               *outputs[3];
    olk_custom_op op = custom_op(BLEND);
    olk_custom_many(&op, &(op_settings){.kind = BLEND},
                    (olk_tensor *[]){transposed, transposed, constant, constant, constant}, 5, outputs, 3);
    answer found = {0};
    append(&found, outputs[1]);
    olk_backward_from(outputs[1], olk_tensor_from(job, (float[]){1, 10}, OLK_F32, OLK_SHAPE(2), OLK_LOCAL));
    append(&found, olk_tensor_gradient(x));
    const float expected[] = {5, 25, 2, 4, 60, 80};
    assert_memory_equal(found.values, expected, sizeof expected);
    test_job_destroy(job);
}

int run_placed_ops(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_placement_gives_the_same_answer),
        cmocka_unit_test(shardings_that_the_op_accepts_are_kept),
        cmocka_unit_test(a_view_used_twice_and_an_unused_output_get_the_right_gradients)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
