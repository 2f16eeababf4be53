/* Modes without gradients, detaching, tracking and freezing, on y = x W' for a weight W of [[1,
 * 2], [3, 4]]. */
#include "tests/scheduler/optim/network.h"

typedef struct bench {
    olk_job *job;
    olk_model *model;
    olk_parameter *weight;
    olk_tensor *w, *x, *ones;
} bench;

static bench open_bench(void) {
    olk_job_options on_mesh = layout_job_options(tested_layout);
    bench on = {.job = test_job_create(&on_mesh)};
    on.model = olk_model_create(on.job, OLK_F32);
    olk_parameter_options options = OLK_PARAMETER_OPTIONS_INIT;
    options.sharding = OLK_CUT(0);
    on.weight = olk_model_add_parameter(on.model, "w", OLK_SHAPE(2, 2), &options);
    options.frozen = true;
    olk_model_add_parameter(on.model, "fixed", OLK_SHAPE(2), &options);
    olk_model_build(on.model, OLK_WEIGHTS_ZERO);
    olk_parameter_write(on.weight, 0, 4, (float[]){1, 2, 3, 4});
    on.w = olk_parameter_tensor(on.weight);
    on.x = olk_tensor_from(on.job, (float[]){5, 6}, OLK_F32, OLK_SHAPE(1, 2), OLK_LOCAL);
    on.ones = olk_tensor_from(on.job, (float[]){1, 1}, OLK_F32, OLK_SHAPE(1, 2), OLK_LOCAL);
    assert_all_ok(on.job);
    return on;
}

static void close_bench(bench *on) {
    olk_model_destroy(on->model);
    test_job_destroy(on->job);
}

static void assert_pair(olk_tensor *tensor, float first, float second) {
    float values[2];
    assert_int_equal(olk_tensor_read(tensor, values, OLK_F32, 2), OLK_OK);
    assert_near(values[0], first, 0);
    assert_near(values[1], second, 0);
}

static float first_gradient(const bench *on) {
    float gradient = -1;
    assert_int_equal(olk_parameter_read_gradient(on->weight, 0, 1, &gradient), OLK_OK);
    return gradient;
}

static olk_tensor *layer(const bench *on, olk_tensor *input) {
    return olk_redistribute(olk_linear(input, on->w, NULL), OLK_AXIS_TENSOR, OLK_PLACED(OLK_REPLICATED));
}

static int64_t bytes_in_use(const olk_job *job) {
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    olk_job_memory(job, &memory);
    return memory.in_use;
}

static void modes_nest_and_record_nothing(void **state) {
    (void)state;
    bench on = open_bench();
    int64_t before = bytes_in_use(on.job);
    olk_scope_begin(on.job);
    olk_no_grad_begin(on.job);
    olk_inference_begin(on.job);
    olk_no_grad_begin(on.job);
    olk_no_grad_end(on.job);
    olk_inference_end(on.job);
    olk_scope_begin(on.job);
    assert_pair(layer(&on, layer(&on, on.x)), 95, 207);
    olk_scope_end(on.job);
    assert_int_equal(bytes_in_use(on.job), before);
    olk_tensor *constant = layer(&on, on.x), *same_weight = olk_cast(on.w, OLK_F32);
    olk_no_grad_end(on.job);

    olk_backward_from(olk_add(layer(&on, constant), olk_linear(on.x, same_weight, NULL)), on.ones);
    assert_near(first_gradient(&on), 17, 0);
    olk_backward_from(constant, on.ones);
    assert_refused(on.job, OLK_ERROR_AUTOGRAD, "computed without gradients");
    olk_scope_end(on.job);
    olk_no_grad_end(on.job);
    assert_refused(on.job, OLK_ERROR_ARGUMENT, "no olk_no_grad_begin");
    olk_inference_end(on.job);
    assert_refused(on.job, OLK_ERROR_ARGUMENT, "no olk_inference_begin");
    close_bench(&on);
}

static void only_inference_stops_dropout(void **state) {
    (void)state;
    bench on = open_bench();
    float usual[2];
    olk_tensor_read(olk_dropout(on.x, 0.5, "d"), usual, OLK_F32, 2);
    assert_true(usual[0] == 0 || usual[0] == 10);
    olk_no_grad_begin(on.job);
    assert_pair(olk_dropout(on.x, 0.5, "d"), usual[0], usual[1]);
    olk_inference_begin(on.job);
    assert_pair(olk_dropout(on.x, 0.5, "d"), 5, 6);
    close_bench(&on);
}

static void a_detached_tensor_is_a_constant(void **state) {
    (void)state;
    bench on = open_bench();
    olk_backward_from(layer(&on, olk_detach(layer(&on, on.x))), on.ones);
    assert_near(first_gradient(&on), 17, 0);
    close_bench(&on);
}

static void tracked_tensors_keep_their_gradients(void **state) {
    (void)state;
    bench on = open_bench();
    olk_tensor *input = olk_track(on.x), *hidden = olk_track(layer(&on, input)), *idle = olk_track(on.x);
    olk_backward_from(layer(&on, hidden), on.ones);
    olk_tensor *first = olk_tensor_gradient(input);
    assert_pair(olk_tensor_gradient(hidden), 4, 6);
    assert_pair(olk_tensor_gradient(idle), 0, 0);
    assert_near(first_gradient(&on), 17 + 4 * 5, 0);
    olk_backward_from(layer(&on, input), on.ones);
    assert_pair(olk_tensor_gradient(input), 26, 38);
    assert_pair(first, 22, 32);

    olk_tensor *shared = olk_track(olk_zeros(on.job, OLK_F32, OLK_SHAPE(1, 2)));
    olk_tensor *sharded = olk_track(olk_redistribute(shared, OLK_AXIS_TENSOR, OLK_CUT(1)));
    olk_backward_from(layer(&on, olk_replicate(sharded)), on.ones);
    assert_int_equal(olk_tensor_placement(olk_tensor_gradient(shared), OLK_AXIS_DATA), OLK_LOCAL);
    assert_pair(olk_tensor_gradient(shared), 4, 6);
    assert_int_equal(olk_tensor_placement(olk_tensor_gradient(sharded), OLK_AXIS_TENSOR), OLK_SHARDED);
    assert_pair(olk_replicate(olk_tensor_gradient(sharded)), 4, 6);

    assert_all_ok(on.job);
    olk_tensor_gradient(on.w);
    assert_refused(on.job, OLK_ERROR_AUTOGRAD, "not a result of olk_track");
    assert_pair(olk_tensor_gradient(input), 0, 0);
    assert_all_ok(on.job);
    olk_track(olk_cast(on.x, OLK_I32));
    assert_refused(on.job, OLK_ERROR_DTYPE, "i32");
    close_bench(&on);
}

static void freezing_reaches_tensors_that_were_got_earlier(void **state) {
    (void)state;
    bench on = open_bench();
    olk_parameter_set_frozen(on.weight, true);
    olk_tensor *input = olk_track(on.x);
    olk_backward_from(layer(&on, input), on.ones);
    assert_pair(olk_tensor_gradient(input), 4, 6);
    assert_near(first_gradient(&on), 0, 0);
    olk_parameter_set_frozen(on.weight, false);
    olk_backward_from(layer(&on, on.x), on.ones);
    assert_near(first_gradient(&on), 5, 0);
    assert_all_ok(on.job);
    olk_parameter_set_frozen(olk_model_find_parameter(on.model, "fixed"), false);
    assert_refused(on.job, OLK_ERROR_AUTOGRAD, "fixed was added as frozen");
    close_bench(&on);
}

/* Its loss is twice the weight, once as a constant. It returns with gradients off. */
static void half_taught(olk_block *block, void *context) {
    const bench *on = context;
    olk_job *job = on->job;
    olk_tensor *weight = olk_block_parameter(block, on->weight);
    olk_no_grad_begin(job);
    olk_tensor *constant = olk_reshape(weight, OLK_SHAPE(2));
    olk_no_grad_end(job);
    olk_tensor *loss = olk_add(weight, constant);
    olk_no_grad_begin(job);
    olk_block_return(block, loss);
}

static void a_blocks_modes_end_with_it(void **state) {
    (void)state;
    bench on = {.job = test_job_create(NULL)};
    on.model = olk_model_create(on.job, OLK_F32);
    on.weight = olk_model_add_parameter(on.model, "w", OLK_SHAPE(2), NULL);
    olk_model_add_block(on.model, half_taught, &on, &on.weight, 1);
    olk_model_build(on.model, OLK_WEIGHTS_ZERO);
    olk_batch batch = {sizeof batch, .rows = 3, .micro_rows = 1};
    olk_no_grad_begin(on.job);
    olk_forward_backward(on.model, &batch);
    olk_no_grad_end(on.job);
    assert_refused(on.job, OLK_ERROR_AUTOGRAD, "until olk_no_grad_end");
    olk_forward_backward(on.model, &batch);
    assert_near(first_gradient(&on), 3, 0);
    close_bench(&on);
}

int test_gradients(void) {
    ADD_IN_LAYOUTS(modes_nest_and_record_nothing, "dp1", "");
    ADD_IN_LAYOUTS(only_inference_stops_dropout, "", "dp1");
    ADD_IN_LAYOUTS(a_detached_tensor_is_a_constant, "", "dp1, tp2");
    ADD_IN_LAYOUTS(tracked_tensors_keep_their_gradients, "dp1, tp2", "dp2, tp3");
    ADD_IN_LAYOUTS(freezing_reaches_tensors_that_were_got_earlier, "", "dp1, tp2");
    ADD_IN_LAYOUTS(a_blocks_modes_end_with_it, "", "dp1");
    return run_added_tests("gradients");
}
