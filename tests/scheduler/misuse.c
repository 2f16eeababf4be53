/* Misuse of models, blocks and optimizers gives an error of the right kind that points into this file. */
#include "tests/scheduler/suites.h"

#include <math.h>
#include <string.h>

/* A job's error stands for good, so each case has a job and a model of its own. */
static olk_job *job;
static olk_model *model, *other_model;
static olk_parameter *logits, *unlisted, *frozen;
static olk_batch batch;
static int wrong_rows;

/* `text` is a part of the message. */
#define STOPPED(kind, text, ...) (begin_row(), __VA_ARGS__, end_row(OLK_ERROR_##kind, text, __LINE__))
#define BUILD olk_model_build(model, OLK_WEIGHTS_ZERO)

static void begin_row(void) {
    static const int32_t targets[] = {0, 2};
    /* No back end has a part in these checks. */
    job = test_job_create(&(olk_job_options){sizeof(olk_job_options), OLK_DEVICE_CPU, .alone = true});
    model = olk_model_create(job, OLK_F32);
    logits = olk_model_add_parameter(model, "logits", OLK_SHAPE(3, 3), NULL);
    unlisted = olk_model_add_parameter(model, "unlisted", OLK_SHAPE(3, 3), NULL);
    frozen = olk_model_add_parameter(model, "fixed", OLK_SHAPE(3),
                                     &(olk_parameter_options){sizeof(olk_parameter_options), .frozen = true});
    batch = (olk_batch){sizeof batch, 2, 0, {{targets, OLK_I32, {0}, true}}};
    assert_job_ok(job);
}

static void end_row(olk_status kind, const char *text, int line) {
    olk_error error = {0};
    olk_model_destroy(other_model);
    other_model = NULL;
    olk_model_destroy(model);
    if (olk_job_destroy(job, &error) == kind && strstr(error.message, text) &&
        strcmp(error.file, __FILE__) == 0)
        return;
    char got[OLK_ERROR_TEXT_SIZE] = "no error";
    if (error.kind != OLK_OK)
        olk_error_format(&error, got, sizeof got);
    print_error("%s:%d: expected a %s error with \"%s\"; got %s\n", __FILE__, line, olk_status_name(kind),
                text, got);
    wrong_rows++;
}

static void assert_rows_right(void) {
    int wrong = wrong_rows;
    wrong_rows = 0;
    assert_int_equal(wrong, 0);
}

static olk_tensor *looked_up(olk_block *block, olk_parameter *table) {
    return olk_embedding(olk_block_parameter(block, table), olk_block_field(block, 0));
}

static void good_block(olk_block *block, void *context) {
    (void)context;
    olk_block_return(block, olk_cross_entropy(looked_up(block, logits), olk_block_field(block, 0)));
}

static void returns_nothing(olk_block *block, void *context) {
    (void)block;
    (void)context;
}

static void returns_logits(olk_block *block, void *context) {
    (void)context;
    olk_block_return(block, looked_up(block, logits));
}

static void returns_null(olk_block *block, void *context) {
    (void)context;
    olk_block_return(block, NULL);
}

static void returns_too_much(olk_block *block, void *context) {
    for (int i = 0; i <= OLK_MAX_BLOCK_OUTPUTS; i++)
        good_block(block, context);
}

static void uses_unlisted(olk_block *block, void *context) {
    (void)context;
    looked_up(block, unlisted);
}

static void asks_for_input(olk_block *block, void *context) {
    (void)context;
    olk_block_input(block, 1);
}

static void calls_backward(olk_block *block, void *context) {
    olk_backward(olk_cross_entropy(looked_up(block, logits), olk_block_field(block, 0)));
    good_block(block, context);
}

static void calls_the_model(olk_block *block, void *context) {
    (void)block;
    (void)context;
    olk_forward_backward(model, &batch);
}

static void ends_its_scope(olk_block *block, void *context) {
    olk_scope_end(job);
    good_block(block, context);
}

static void add_block(olk_block_function *function) {
    olk_model_add_block(model, function, NULL, &logits, 1);
}

static void run_with(olk_block_function *last_block) {
    add_block(last_block);
    BUILD;
    olk_status status = olk_forward_backward(model, &batch);
    assert_int_equal(status, olk_job_status(job));
}

static olk_parameter *foreign_parameter(void) {
    other_model = olk_model_create(job, OLK_F32);
    return olk_model_add_parameter(other_model, "foreign", OLK_SHAPE(1), NULL);
}

static void misused_model(void **state) {
    (void)state;
    const olk_parameter_options negative = {sizeof negative, .deviation = -1};
    float values[10] = {0};
    STOPPED(DTYPE, "f16", assert_null(olk_model_create(job, OLK_F16)));
    STOPPED(ARGUMENT, "logits", assert_null(olk_model_add_parameter(model, "logits", OLK_SHAPE(1), NULL)));
    STOPPED(ARGUMENT, "name", olk_model_add_parameter(model, NULL, OLK_SHAPE(1), NULL));
    STOPPED(SHAPE, "-1", olk_model_add_parameter(model, "new", OLK_SHAPE(-1), NULL));
    STOPPED(OVERFLOW, "", olk_model_add_parameter(model, "new", OLK_SHAPE(1LL << 40, 1LL << 40), NULL),
            BUILD);
    STOPPED(OUT_OF_MEMORY, "", olk_model_add_parameter(model, "new", OLK_SHAPE(1LL << 50), NULL), BUILD);
    STOPPED(ARGUMENT, "deviation", olk_model_add_parameter(model, "new", OLK_SHAPE(1), &negative));
    STOPPED(ARGUMENT, "size",
            olk_model_add_parameter(model, "new", OLK_SHAPE(1), &(olk_parameter_options){0}));
    STOPPED(ARGUMENT, "built", BUILD, olk_model_add_parameter(model, "new", OLK_SHAPE(1), NULL));
    STOPPED(ARGUMENT, "built", BUILD, add_block(good_block));
    STOPPED(ARGUMENT, "built", BUILD, BUILD);
    STOPPED(ARGUMENT, "", olk_model_build(model, (olk_weights)2));
    STOPPED(ARGUMENT, "NULL", add_block(NULL));
    STOPPED(ARGUMENT, "", olk_model_add_block(model, good_block, NULL, NULL, 1));
    STOPPED(ARGUMENT, "", olk_model_add_block(model, good_block, NULL, &logits, -1));
    STOPPED(ARGUMENT, "foreign",
            olk_model_add_block(model, good_block, NULL, (olk_parameter *[]){foreign_parameter()}, 1));
    STOPPED(ARGUMENT, "buil", olk_parameter_tensor(logits));
    STOPPED(ARGUMENT, "buil", olk_parameter_read(logits, 0, 1, values));
    STOPPED(INDEX, "logits", BUILD, olk_parameter_write(logits, 0, 10, values));
    STOPPED(INDEX, "-1", BUILD, olk_parameter_read(logits, -1, 1, values));
    STOPPED(INDEX, "", BUILD, olk_parameter_read_gradient(logits, 1, INT64_MAX, values));
    STOPPED(ARGUMENT, "NULL", BUILD, olk_parameter_write(logits, 0, 1, NULL));
    STOPPED(AUTOGRAD, "frozen", BUILD, olk_parameter_read_gradient(frozen, 0, 1, values));
    assert_rows_right();
}

static void add_sharded(olk_sharding sharding) {
    olk_parameter_options options = {sizeof options, .sharding = sharding};
    olk_model_add_parameter(model, "new", OLK_SHAPE(6, 4), &options);
}

static void configure(int zero) {
    olk_model_configure(model, &(olk_model_options){sizeof(olk_model_options), zero});
}

/* One rank needs no layout, but must refuse what many would. */
static void misused_layout(void **state) {
    (void)state;
    STOPPED(ARGUMENT, "4", configure(4));
    STOPPED(ARGUMENT, "-1", configure(-1));
    STOPPED(ARGUMENT, "size", olk_model_configure(model, &(olk_model_options){0}));
    STOPPED(ARGUMENT, "built", BUILD, configure(1));
    STOPPED(ARGUMENT, "block", olk_model_set_block_cost(model, 1));
    STOPPED(ARGUMENT, "-1", add_block(good_block), olk_model_set_block_cost(model, -1));
    STOPPED(ARGUMENT, "nan", add_block(good_block), olk_model_set_block_cost(model, NAN));
    STOPPED(ARGUMENT, "inf", add_block(good_block), olk_model_set_block_cost(model, INFINITY));
    STOPPED(ARGUMENT, "built", add_block(good_block), BUILD, olk_model_set_block_cost(model, 1));
    STOPPED(ARGUMENT, "buil", olk_model_check_replicas(model));
    STOPPED(AXIS, "2", add_sharded(OLK_CUT(2)));
    STOPPED(AXIS, "-3", add_sharded(OLK_CUT(-3)));
    STOPPED(SHAPE, "4", add_sharded(OLK_CUT_IN(0, 4)));
    STOPPED(SHAPE, "-2", add_sharded(OLK_CUT_IN(0, -2)));
    STOPPED(PLACEMENT, "replicated", add_sharded(OLK_PLACED(OLK_PARTIAL)));
    STOPPED(PLACEMENT, "replicated", add_sharded(OLK_PLACED(OLK_LOCAL)));
    assert_rows_right();
}

static void misused_blocks(void **state) {
    (void)state;
    STOPPED(ARGUMENT, "loss", run_with(returns_nothing));
    STOPPED(SHAPE, "loss", run_with(returns_logits));
    STOPPED(ARGUMENT, "NULL", run_with(returns_null));
    STOPPED(INDEX, "8", run_with(returns_too_much));
    STOPPED(ARGUMENT, "unlisted", run_with(uses_unlisted));
    STOPPED(INDEX, "", run_with(asks_for_input));
    STOPPED(INDEX, "1", add_block(returns_logits), run_with(asks_for_input));
    STOPPED(AUTOGRAD, "block", run_with(calls_backward));
    STOPPED(ARGUMENT, "block", run_with(calls_the_model));
    STOPPED(ARGUMENT, "scope", run_with(ends_its_scope));
    assert_rows_right();
}

static void misused_batch(void **state) {
    (void)state;
    STOPPED(ARGUMENT, "buil", add_block(good_block), olk_forward_backward(model, &batch));
    STOPPED(ARGUMENT, "block", BUILD, olk_forward_backward(model, &batch));
    STOPPED(ARGUMENT, "NULL", add_block(good_block), BUILD, olk_forward_backward(model, NULL));
    STOPPED(ARGUMENT, "olk_optimizer_step", run_with(good_block), olk_forward_backward(model, &batch));
    STOPPED(ARGUMENT, "size", batch.size = 0, run_with(good_block));
    STOPPED(ARGUMENT, "-2", batch.rows = -2, run_with(good_block));
    STOPPED(ARGUMENT, "-1", batch.micro_rows = -1, run_with(good_block));
    STOPPED(ARGUMENT, "no data", batch.fields[0].data = NULL, run_with(good_block));
    STOPPED(ARGUMENT, "NULL", batch.fields[0].present = false, run_with(good_block));
    STOPPED(DTYPE, "", batch.fields[0].dtype = (olk_dtype)99, run_with(good_block));
    STOPPED(SHAPE, "-4", batch.fields[0].row_shape = OLK_SHAPE(-4), run_with(good_block));
    STOPPED(SHAPE, "", batch.fields[0].row_shape = OLK_SHAPE(1, 1, 1, 1, 1, 1), run_with(good_block));
    STOPPED(INDEX, "3", batch.fields[0].data = (int32_t[]){0, 3}, run_with(good_block));
    assert_rows_right();
}

#define RULE(field, value)                                                                                   \
    (rule = (olk_optimizer_options)OLK_OPTIMIZER_OPTIONS_INIT, rule.field = (value), &rule)

static void create_refused(const olk_optimizer_options *rule) {
    BUILD;
    assert_null(olk_optimizer_create(model, rule));
}

static void set_rate(double rate) {
    BUILD;
    olk_optimizer *optimizer = olk_optimizer_create(model, NULL);
    olk_optimizer_set_rate(optimizer, rate);
    assert_int_not_equal(olk_optimizer_step(optimizer), OLK_OK);
    olk_optimizer_destroy(optimizer);
}

static void misused_optimizer(void **state) {
    (void)state;
    olk_optimizer_options rule;
    STOPPED(ARGUMENT, "buil", assert_null(olk_optimizer_create(model, NULL)));
    STOPPED(ARGUMENT, "size", create_refused(RULE(size, 0)));
    STOPPED(ARGUMENT, "kind", create_refused(RULE(kind, (olk_optimizer_kind)99)));
    STOPPED(ARGUMENT, "rate", create_refused(RULE(learning_rate, -1)));
    STOPPED(ARGUMENT, "rate", create_refused(RULE(learning_rate, NAN)));
    STOPPED(ARGUMENT, "decay", create_refused(RULE(weight_decay, -1)));
    STOPPED(ARGUMENT, "clip", create_refused(RULE(clip, -1)));
    STOPPED(ARGUMENT, "beta1", create_refused(RULE(beta1, 1)));
    STOPPED(ARGUMENT, "beta2", create_refused(RULE(beta2, -0.1)));
    STOPPED(ARGUMENT, "epsilon", create_refused(RULE(epsilon, -1)));
    STOPPED(ARGUMENT, "rate", set_rate(-1));
    STOPPED(ARGUMENT, "rate", set_rate(INFINITY));
    assert_rows_right();
}

/* One check after the last call will do, so each call must accept the NULL of one that failed. */
static void misuse_needs_only_one_check(void **state) {
    (void)state;
    job = test_job_create(NULL);
    model = olk_model_create(job, OLK_I32);
    logits = olk_model_add_parameter(model, "logits", OLK_SHAPE(3, 3), NULL);
    add_block(good_block);
    assert_int_not_equal(BUILD, OLK_OK);
    configure(1);
    olk_model_set_block_cost(model, 1);
    assert_int_not_equal(olk_model_check_replicas(model), OLK_OK);
    assert_int_equal(olk_model_block_stage(model, 0), -1);
    assert_false(olk_parameter_holds(logits, 0, 1));
    assert_int_equal(olk_model_parameter_count(model), 0);
    assert_null(olk_model_find_parameter(model, "logits"));
    assert_true(olk_tensor_failed(olk_parameter_tensor(logits)));
    assert_int_not_equal(olk_parameter_write(logits, 0, 1, (float[]){0}), OLK_OK);
    assert_int_not_equal(olk_forward_backward(model, &(olk_batch)OLK_BATCH_INIT), OLK_OK);
    olk_optimizer *optimizer = olk_optimizer_create(model, NULL);
    olk_optimizer_set_rate(optimizer, 1);
    assert_int_not_equal(olk_optimizer_step(optimizer), OLK_OK);
    olk_optimizer_destroy(optimizer);
    olk_model_destroy(model);
    assert_int_equal(olk_job_destroy(job, NULL), OLK_ERROR_DTYPE);
}

int test_misuse(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(misused_model),     cmocka_unit_test(misused_layout),
        cmocka_unit_test(misused_blocks),    cmocka_unit_test(misused_batch),
        cmocka_unit_test(misused_optimizer), cmocka_unit_test(misuse_needs_only_one_check),
    };
    return cmocka_run_group_tests_name("misuse", tests, NULL, NULL);
}
