/* Checks the errors for custom ops that are declared or applied wrongly, and the shapes that `dims` and
 * `describe` give. */
#include "tests/job/embedded/custom_ops.h"

static olk_job *job;

static int open_job(void **state) {
    (void)state;
    olk_job_options options = test_job_options();
    options.alone = true;
    job = test_job_create(&options);
    olk_scope_begin(job);
    return 0;
}

static int close_job(void **state) {
    (void)state;
    olk_scope_end(job);
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    olk_job_memory(job, &memory);
    test_job_destroy(job);
    return memory.in_use != 0;
}

static olk_status do_nothing(olk_custom_call *call) {
    (void)call;
    return OLK_OK;
}

static olk_custom_op op_with(const char *dims) {
    olk_custom_op op = OLK_CUSTOM_OP_INIT;
    op.name = "mine";
    op.dims = dims;
    op.cpu.forward = op.cuda.forward = do_nothing;
    return op;
}

/* Applies the op to inputs of shapes [2, 3] and [4, 3]. */
static olk_tensor *apply(const olk_custom_op *op, const void *settings) {
    olk_tensor *inputs[] = {random_tensor(job, OLK_SHAPE(2, 3), 1), random_tensor(job, OLK_SHAPE(4, 3), 2)};
    return olk_custom(op, settings, inputs, 2);
}

#define assert_refused(tensor, kind, text)                                                                   \
    do {                                                                                                     \
        assert_true(olk_tensor_failed(tensor));                                                              \
        assert_error(olk_job_error(job), kind, text);                                                        \
        assert_int_equal(olk_recover(job, NULL), OLK_OK);                                                    \
    } while (0)

static void bad_dims_are_explained(void **state) {
    (void)state;
    static const struct {
        const char *dims;
        olk_status kind;
        const char *text;
    } rows[] = {
        {NULL, OLK_ERROR_ARGUMENT, "the op's dims is NULL"},
        {"", OLK_ERROR_ARGUMENT, "at character 1 there must be"},
        {"rk, nk", OLK_ERROR_ARGUMENT, "or \"->\""},
        {"rk, n2 -> rn", OLK_ERROR_ARGUMENT, "at character 6"},
        {"rk, n... -> rn", OLK_ERROR_ARGUMENT, "at character 6"},
        {"*k, nk -> n", OLK_ERROR_ARGUMENT, "at character 2"},
        {"rk, nk -> rn -> r", OLK_ERROR_ARGUMENT, "or the end"},
        {"rk, nk -> rr", OLK_ERROR_ARGUMENT, "a letter twice"},
        {"abcdefg, nk -> n", OLK_ERROR_ARGUMENT, "OLK_MAX_DIMS"},
        {"a,a,a,a,a,a,a,a,a -> a", OLK_ERROR_ARGUMENT, "OLK_CUSTOM_MAX_TENSORS"},
        {"rk -> rk", OLK_ERROR_ARGUMENT, "input_count is 2, but \"rk -> rk\" has 1"},
        {"rk, nk -> r, n", OLK_ERROR_ARGUMENT, "olk_custom_many"},
        {"rk, nk -> ...n", OLK_ERROR_ARGUMENT, "output 0 has \"...\" and no input does"},
        {"rk, kn -> rn", OLK_ERROR_SHAPE, "k is 3 for input 0, but 4 for input 1 [4, 3]"},
        {"...k, ...k -> ...", OLK_ERROR_SHAPE, "\"...\" is [2] for input 0, but [4] for input 1 [4, 3]"},
        {"k, nk -> n", OLK_ERROR_SHAPE, "input 0 is [2, 3], but in \"k, nk -> n\" it has 1 dimension"},
        {"...abc, * -> a", OLK_ERROR_SHAPE, "at least 3 dimensions"},
        {"..., * -> ...ABCDE", OLK_ERROR_SHAPE, "more than 6 dimensions"},
        {"rk, nk -> r_", OLK_ERROR_SHAPE, "dimension 1 of output 0, so the op's describe must set it"},
        {"*, * -> *", OLK_ERROR_SHAPE, "describe must set it"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        olk_custom_op op = op_with(rows[i].dims);
        assert_refused(apply(&op, NULL), rows[i].kind, rows[i].text);
    }
}

/* The settings are the output's dtype and shape. */
static olk_status describe_as_told(olk_custom_call *call) {
    assert_null(call->inputs[0].data);
    call->outputs[0] = *(const olk_custom_tensor *)call->settings;
    return OLK_OK;
}

static olk_tensor *apply_described(const char *dims, olk_dtype dtype, olk_shape shape) {
    olk_custom_op op = op_with(dims);
    op.describe = describe_as_told;
    op.settings_bytes = sizeof(olk_custom_tensor);
    return apply(&op, &(olk_custom_tensor){.dtype = dtype, .shape = shape});
}

static void assert_shape(olk_tensor *tensor, olk_shape expected) {
    assert_job_ok(job);
    olk_shape found = olk_tensor_shape(tensor);
    assert_int_equal(found.dims, expected.dims);
    assert_memory_equal(found.size, expected.size, sizeof found.size);
}

static void shapes_come_from_dims_or_describe(void **state) {
    (void)state;
    olk_custom_op spaced = op_with(" ... K ,\tn K->... n K K "), scalar = op_with("*, __ ->");
    assert_shape(apply(&spaced, NULL), OLK_SHAPE(2, 4, 3, 3));
    assert_shape(apply(&scalar, NULL), (olk_shape){0});
    assert_shape(apply_described("rK, nK -> r_", OLK_U8, OLK_SHAPE(2, 7)), OLK_SHAPE(2, 7));
    assert_shape(apply_described("*, * -> *", OLK_F64, OLK_SHAPE(5, 0, 1)), OLK_SHAPE(5, 0, 1));

    assert_refused(apply_described("rK, nK -> r_", OLK_F32, OLK_SHAPE(3, 7)), OLK_ERROR_SHAPE,
                   "r is 2 for input 0, but 3 for output 0");
    assert_refused(apply_described("*, * -> *", (olk_dtype)40, OLK_SHAPE(1)), OLK_ERROR_DTYPE, "");
    assert_refused(apply_described("*, * -> *", OLK_F32, (olk_shape){.dims = 70}), OLK_ERROR_SHAPE, "");
    assert_refused(apply_described("*, * -> *", OLK_F32, OLK_SHAPE(INT64_MAX, 3)), OLK_ERROR_OVERFLOW, "");
}

static olk_status return_the_setting(olk_custom_call *call) {
    return (olk_status) * (const int64_t *)call->settings;
}

static olk_status reserve_the_setting(olk_custom_call *call) {
    call->saved_bytes = *(const int64_t *)call->settings;
    return OLK_OK;
}

static void bad_callbacks_are_explained(void **state) {
    (void)state;
    olk_custom_op op = op_with("rk, nk -> rn");
    op.settings_bytes = sizeof(int64_t);
    op.reserve = reserve_the_setting;
    assert_refused(apply(&op, &(int64_t){-1}), OLK_ERROR_ARGUMENT, "reserve set saved_bytes to -1");
    assert_refused(apply(&op, &(int64_t){INT64_MAX}), OLK_ERROR_OVERFLOW, "saved_bytes");
    assert_refused(apply(&op, &(int64_t){(int64_t)1 << 50}), OLK_ERROR_OUT_OF_MEMORY, "");
    op.describe = return_the_setting;
    assert_refused(apply(&op, &(int64_t){OLK_ERROR_DTYPE}), OLK_ERROR_DTYPE, "describe failed, and gave");
    assert_refused(apply(&op, &(int64_t){700}), OLK_ERROR_USER, "describe returned 700");

    op = op_with("rk -> rk");
    olk_tensor *input = olk_track(random_tensor(job, OLK_SHAPE(2, 3), 1));
    olk_backward_from(olk_custom(&op, NULL, &input, 1), input);
    assert_refused(NULL, OLK_ERROR_AUTOGRAD, "the op has no backward");
}

static void bad_arguments_are_explained(void **state) {
    (void)state;
    const olk_custom_op good = op_with("rk, nk -> rn");
    olk_custom_op op = good;
    assert_refused(apply(NULL, NULL), OLK_ERROR_ARGUMENT, "the op is NULL");
    assert_refused(apply(&op, &op), OLK_ERROR_ARGUMENT,
                   "settings is not NULL, but the op's settings_bytes is 0");
    op.settings_bytes = 4;
    assert_refused(apply(&op, NULL), OLK_ERROR_ARGUMENT, "settings is NULL");
    op.settings_bytes = SIZE_MAX;
    assert_refused(apply(&op, &op), OLK_ERROR_OVERFLOW, "settings_bytes");
    op.name = NULL;
    assert_refused(apply(&op, NULL), OLK_ERROR_ARGUMENT, "the op's name is NULL");
    op.size = 0;
    assert_refused(apply(&op, NULL), OLK_ERROR_ARGUMENT, "_INIT");
    op = good;
    op.cpu.forward = op.cuda.forward = NULL;
    assert_refused(apply(&op, NULL), OLK_ERROR_UNSUPPORTED, "no forward for the job's device");

    olk_tensor *inputs[] = {random_tensor(job, OLK_SHAPE(2, 3), 1), NULL},
               *outputs[] = {inputs[0], inputs[0]};
    assert_refused(olk_custom(&good, NULL, inputs, 2), OLK_ERROR_ARGUMENT, "input 1 is NULL");
    assert_refused(olk_custom(&good, NULL, NULL, 2), OLK_ERROR_ARGUMENT, "inputs is NULL");
    assert_refused(olk_custom(&good, NULL, inputs, -1), OLK_ERROR_ARGUMENT, "input_count is -1");
    assert_refused(olk_custom(&good, NULL, inputs, INT32_MAX), OLK_ERROR_ARGUMENT, "input_count");
    olk_custom_many(&good, NULL, inputs, 2, NULL, 1);
    assert_refused(NULL, OLK_ERROR_ARGUMENT, "outputs is NULL");
    olk_custom_many(&good, NULL, inputs, 2, outputs, 2);
    assert_true(olk_tensor_failed(outputs[0]));
    assert_refused(outputs[1], OLK_ERROR_ARGUMENT, "room for 2 outputs");
    assert_int_equal(olk_custom_cuda_status(NULL, 1), OLK_ERROR_ARGUMENT);
}

int run_bad_ops(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_dims_are_explained), cmocka_unit_test(shapes_come_from_dims_or_describe),
        cmocka_unit_test(bad_callbacks_are_explained), cmocka_unit_test(bad_arguments_are_explained)};
    return cmocka_run_group_tests(tests, open_job, close_job);
}
