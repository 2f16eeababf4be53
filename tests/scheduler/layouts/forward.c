/* olk_forward, on a model that ends in hidden states and has no loss. */
#include "tests/scheduler/layouts/suites.h"

#include <string.h>

#include "tests/scheduler/layouts/toy.h"

enum {
    SAMPLES = 5,
    TOKENS = 3
};

/* The receiver's context. */
typedef struct request {
    olk_job *job;
    double scale; /* the blocks' argument */
    int calls;
    int64_t samples;
    float hidden[SAMPLES][TOKENS][TOY_WIDTH]; /* zero for the samples that this rank has not received */
    bool fails;
    olk_parameter *forbidden;
} request;

static void scale_as_requested(olk_block *block, void *model) {
    const double *scale = olk_block_argument(block);
    olk_tensor *hidden = olk_rms_norm(olk_block_input(block, 0), block_weight(block, model, "gain"), 1e-5);
    olk_block_return(block, olk_dropout(olk_replicate(hidden), 0.5, "unused in a forward-only run"));
    olk_block_return(block, olk_scale(olk_replicate(hidden), scale ? *scale : 1));
}

static void describe_without_loss(olk_model *model) {
    toy_add_parameter(model, "table", OLK_SHAPE(TOY_VOCABULARY, TOY_WIDTH), OLK_CUT(0));
    toy_add_parameter(model, "gain", OLK_SHAPE(TOY_WIDTH), REPLICATED);
    toy_add_block(model, toy_embed, "table");
    toy_add_block(model, scale_as_requested, "gain");
}

static void receive(olk_block *block, void *context) {
    request *asked = context;
    olk_block_parameter(block, asked->forbidden);
    if (asked->fails)
        olk_raise(asked->job, &(olk_error){.kind = OLK_ERROR_USER, .message = "the receiver gave up"});
    olk_tensor *sum = olk_add(olk_block_input(block, 0), olk_block_input(block, 1));
    int64_t samples = olk_tensor_shape(olk_block_field(block, OLK_FIELD_TOKENS)).size[0];
    if (samples > 0)
        olk_tensor_read(sum, asked->hidden[olk_block_first_row(block)], OLK_F32,
                        samples * TOKENS * TOY_WIDTH);
    asked->calls++;
    asked->samples += samples;
}

static olk_batch batch_for(const training_run *self) {
    static const int32_t tokens[SAMPLES][TOKENS] = {{0, 1, 2}, {3, 4, 5}, {6, 7, 8}, {9, 10, 0}, {5, 3, 1}};
    int64_t first;
    olk_job_share(self->job, SAMPLES, &first, NULL);
    olk_batch batch = OLK_BATCH_INIT;
    batch.rows = SAMPLES;
    batch.micro_rows = self->chosen.micro_batch;
    batch.fields[OLK_FIELD_TOKENS] = (olk_field){
        .data = tokens + first, .dtype = OLK_I32, .row_shape = OLK_SHAPE(TOKENS), .present = true};
    return batch;
}

static olk_status forward(const training_run *self, request *asked) {
    olk_batch batch = batch_for(self);
    asked->job = self->job;
    return olk_forward(self->model, &batch, &asked->scale, receive, asked);
}

static bool is_last_stage(const olk_job *job) {
    return olk_job_rank(job, OLK_AXIS_PIPELINE) == olk_job_ranks(job, OLK_AXIS_PIPELINE) - 1;
}

/* The receiver adds the two outputs, so a scale of 2 gives three times what a scale of 0 does. */
static void forward_gives_the_last_stage_each_micro_batchs_outputs(void **state) {
    (void)state;
    training_run tested = run_open_tested(toy_recipe(describe_without_loss));
    training_run reference = run_open_reference(toy_recipe(describe_without_loss));
    request actual = {.scale = 2}, expected = {.scale = 0};
    assert_int_equal(forward(&reference, &expected), OLK_OK);
    int64_t in_use = run_memory(&tested).in_use;
    assert_int_equal(forward(&tested, &actual), OLK_OK);
    assert_int_equal(run_memory(&tested).in_use, in_use);

    int64_t first = 0, count = 0;
    if (is_last_stage(tested.job))
        olk_job_share(tested.job, SAMPLES, &first, &count);
    else
        assert_int_equal(actual.calls, 0);
    assert_int_equal(actual.samples, count);
    for (int64_t sample = first; sample < first + count; sample++)
        for (int token = 0; token < TOKENS; token++)
            for (int i = 0; i < TOY_WIDTH; i++) {
                assert_true(expected.hidden[sample][token][i] != 0);
                assert_near(actual.hidden[sample][token][i], 3 * expected.hidden[sample][token][i], 1e-5);
            }

    olk_batch batch = batch_for(&tested);
    assert_int_equal(olk_forward(tested.model, &batch, NULL, NULL, NULL), OLK_OK);
    run_close(&reference);
    run_close(&tested);
}

static void receivers_error_is_every_ranks(void **state) {
    (void)state;
    training_run tested = run_open_tested(toy_recipe(describe_without_loss));
    bool is_last_rank = olk_job_rank(tested.job, OLK_AXIS_WORLD) == launched_ranks() - 1;
    assert_int_equal(forward(&tested, &(request){.fails = is_last_rank}), OLK_ERROR_USER);
    assert_string_equal(olk_job_error(tested.job)->message, "the receiver gave up");
    assert_int_equal(olk_recover(tested.job, NULL), OLK_OK);

    request greedy = {.forbidden = olk_model_find_parameter(tested.model, "gain")};
    assert_int_equal(forward(&tested, &greedy), OLK_ERROR_ARGUMENT);
    assert_non_null(strstr(olk_job_error(tested.job)->message, "receiver has no parameters: use gain"));
    assert_int_equal(olk_recover(tested.job, NULL), OLK_OK);
    assert_int_equal(forward(&tested, &(request){0}), OLK_OK);
    run_close(&tested);
}

void add_forward(void) {
    ADD_IN_LAYOUTS(
        forward_gives_the_last_stage_each_micro_batchs_outputs, "pp2 micro2",
        "dp1 micro2 recompute, dp2 zero3 micro1, tp2, dp3 zero1, dp2 pp2 zero3 micro2, tp2 pp2 micro1");
    ADD_IN_LAYOUTS(receivers_error_is_every_ranks, "", "dp1, dp2 zero3, pp2 micro2, tp2 pp2 micro1");
}
