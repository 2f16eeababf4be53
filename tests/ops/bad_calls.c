/* Each bad call gives a failed tensor, and an error of the right kind with the caller's file and line. */
#include "tests/ops/refusals.h"

#include <math.h>

#define HEADS F32(1, 3, 2, 4)

static olk_tensor *released(void) {
    olk_tensor *tensor = F32(2);
    olk_release(tensor);
    F32(2); /* which may take its place */
    return tensor;
}

static olk_tensor *out_of_scope(void) {
    olk_scope_begin(job);
    olk_tensor *tensor = F32(2);
    olk_scope_end(job);
    return tensor;
}

static olk_tensor *foreign(void) {
    return olk_zeros(job_for_test(NULL), OLK_F32, OLK_SHAPE(2));
}

static olk_tensor *partial(olk_shape shape) {
    return array_upload(job, array_new(shape), OLK_F32, OLK_PARTIAL);
}

static olk_tensor *trained(olk_shape shape) {
    model = olk_model_create(job, OLK_F32);
    olk_parameter *parameter = olk_model_add_parameter(model, "weight", shape, NULL);
    olk_model_build(model, OLK_WEIGHTS_ZERO);
    return olk_parameter_tensor(parameter);
}

static olk_tensor *spent_loss(void) {
    olk_tensor *loss = olk_cross_entropy(trained(OLK_SHAPE(2, 3)), I32(2));
    olk_backward(loss);
    return loss;
}

static void bad_tensors_and_views(void **state) {
    (void)state;
    const olk_shape seven_dims = {.dims = OLK_MAX_DIMS + 1};
    float values[4] = {0};
    REFUSED(SHAPE, "-3", F32(2, -3));
    REFUSED(SHAPE, "7", olk_zeros(job, OLK_F32, seven_dims));
    REFUSED(DTYPE, "99", ZEROS((olk_dtype)99, 2));
    REFUSED(OVERFLOW, "1099511627776", F32(BIG, BIG));
    REFUSED(OVERFLOW, "", F32(1LL << 62));
    REFUSED(OUT_OF_MEMORY, "", F32(BIG, 1024));
    REFUSED(ARGUMENT, "NULL", olk_tensor_from(job, NULL, OLK_F32, OLK_SHAPE(2), OLK_REPLICATED));
    REFUSED(PLACEMENT, "", olk_tensor_from(job, values, OLK_F32, OLK_SHAPE(2), OLK_SHARDED));
    STOPPED(SHAPE, "4", olk_tensor_read(F32(3), values, OLK_F32, 4));
    STOPPED(DTYPE, "", olk_tensor_read(F32(3), values, (olk_dtype)-1, 3));
    STOPPED(ARGUMENT, "NULL", olk_tensor_read(F32(3), NULL, OLK_F32, 3));
    REFUSED(SHAPE, "[2, 3]", olk_reshape(F32(2, 3), OLK_SHAPE(7)));
    REFUSED(SHAPE, "", olk_reshape(F32(2, 3), OLK_SHAPE(4, -1)));
    REFUSED(SHAPE, "", olk_reshape(F32(2, 3), OLK_SHAPE(-1, -1)));
    REFUSED(SHAPE, "", olk_reshape(F32(2, 3), OLK_SHAPE(-2, -3)));
    REFUSED(SHAPE, "", olk_reshape(F32(2, 3), OLK_SHAPE(0, -1)));
    REFUSED(SHAPE, "", olk_reshape(F32(1), seven_dims));
    REFUSED(OVERFLOW, "", olk_reshape(F32(0), OLK_SHAPE(1LL << 32, 1LL << 32)));
    REFUSED(AXIS, "2", olk_slice(F32(4, 5), 2, 0, 1));
    REFUSED(AXIS, "-3", olk_slice(F32(4, 5), -3, 0, 1));
    REFUSED(INDEX, "5", olk_slice(F32(4, 5), 1, 3, 3));
    REFUSED(INDEX, "-1", olk_slice(F32(4, 5), 1, -1, 1));
    REFUSED(INDEX, "", olk_slice(F32(4, 5), 1, 2, -1));
    REFUSED(INDEX, "", olk_slice(F32(4, 5), 1, 2, INT64_MAX));
    REFUSED(AXIS, "2", olk_transpose(F32(4, 5), 0, 2));
    REFUSED(AXIS, "-3", olk_transpose(F32(4, 5), -3, 1));
    REFUSED(DTYPE, "8", olk_cast(F32(2), (olk_dtype)8));
    assert_all_were_refused();
}

static void bad_handles_and_placements(void **state) {
    (void)state;
    REFUSED(ARGUMENT, "NULL", olk_gelu(NULL));
    REFUSED(ARGUMENT, "NULL", olk_add(F32(2), NULL));
    REFUSED(ARGUMENT, "NULL", olk_linear(F32(2), NULL, NULL));
    REFUSED(ARGUMENT, "NULL", olk_cross_entropy(F32(2, 3), NULL));
    REFUSED(ARGUMENT, "NULL", olk_rope(HEADS, NULL, NULL));
    REFUSED(ARGUMENT, "NULL", olk_zeros(NULL, OLK_F32, OLK_SHAPE(2)));
    REFUSED(ARGUMENT, "released", olk_gelu(released()));
    REFUSED(ARGUMENT, "released", olk_add(F32(2), out_of_scope()));
    REFUSED(ARGUMENT, "released", olk_linear(F32(3), F32(2, 3), released()));
    REFUSED(ARGUMENT, "released", olk_keep(out_of_scope()));
    STOPPED(ARGUMENT, "released", olk_release(released()));
    REFUSED(DEVICE, "job", olk_add(F32(2), foreign()));
    REFUSED(DEVICE, "job", olk_layer_norm(F32(2), F32(2), foreign(), 1e-5));
    REFUSED(PLACEMENT, "partial", olk_gelu(partial(OLK_SHAPE(2))));
    REFUSED(PLACEMENT, "partial", olk_add(F32(2), partial(OLK_SHAPE(2))));
    REFUSED(PLACEMENT, "partial", olk_rms_norm(partial(OLK_SHAPE(2)), F32(2), 1e-5));
    REFUSED(PLACEMENT, "partial", olk_cross_entropy(partial(OLK_SHAPE(2, 3)), I32(2)));
    assert_all_were_refused();
}

static void bad_maths(void **state) {
    (void)state;
    REFUSED(SHAPE, "a [2, 3] and b [4, 1] do not broadcast", olk_multiply(F32(2, 3), F32(4, 1)));
    REFUSED(SHAPE, "the condition [2] and b [3]", olk_where(I32(2), F32(1), F32(3)));
    REFUSED(OVERFLOW, "limit", olk_less(F32(BIG, 1, 0), F32(BIG, 0)));
    REFUSED(DTYPE, "i32", olk_exp(I32(2)));
    REFUSED(DTYPE, "the condition is f32", olk_where(F32(2), F32(2), F32(2)));
    REFUSED(DTYPE, "b is bf16", olk_where(I32(2), F32(2), BF16(2)));
    REFUSED(DTYPE, "cannot hold 2.5", olk_scalar(I32(2), 2.5));
    REFUSED(ARGUMENT, "NaN", olk_clip(F32(2), NAN, 1));
    REFUSED(AXIS, "no axis 2", olk_sum(F32(2, 3), OLK_AXES(0, 2), false));
    REFUSED(AXIS, "axis 1 of input [2, 3] is named twice", olk_mean(F32(2, 3), OLK_AXES(1, -1), false));
    REFUSED(AXIS, "7 axes", olk_sum(F32(2), (olk_axes){.count = 7}, false));
    REFUSED(SHAPE, "no maximum", olk_argmax(F32(2, 0), OLK_AXES(1), false));
    REFUSED(SHAPE, "no minimum", olk_min(F32(0), OLK_ALL_AXES, true));
    REFUSED(AXIS, "no axis -3", olk_softmax(F32(2, 3), -3));
    REFUSED(SHAPE, "targets is [4]", olk_mean_squared_error(F32(4, 1), F32(4)));
    REFUSED(SHAPE, "the mask is [2, 3]", olk_loss_from(F32(3), I32(2, 3)));
    REFUSED(DTYPE, "the mask is f32", olk_loss_from(F32(3), F32(3)));
    REFUSED(PLACEMENT, "partial", olk_relu(partial(OLK_SHAPE(2))));
    assert_all_were_refused();
}

static void bad_arithmetic(void **state) {
    (void)state;
    olk_tensor *outputs[2];
    REFUSED(SHAPE, "[2, 3]", olk_add(F32(2, 3), F32(2)));
    REFUSED(DTYPE, "bf16", olk_add(F32(2), BF16(2)));
    REFUSED(DTYPE, "i32", olk_add(I32(2), I32(2)));
    REFUSED(DTYPE, "f16", olk_gelu(ZEROS(OLK_F16, 2)));
    REFUSED(DTYPE, "f64", olk_gelu_tanh(ZEROS(OLK_F64, 2)));
    REFUSED(SHAPE, "[3, 2]", olk_swiglu(F32(2, 3), F32(3, 2)));
    REFUSED(DTYPE, "bf16", olk_swiglu(BF16(2), F32(2)));
    REFUSED(SHAPE, "[3, 3]", olk_append(F32(2, 3), F32(3, 3), 1));
    REFUSED(SHAPE, "[2]", olk_append(F32(2, 3), F32(2), 1));
    REFUSED(AXIS, "[2, 3]", olk_append(F32(2, 3), F32(2, 3), 2));
    REFUSED(DTYPE, "bf16", olk_append(F32(2), BF16(2), 0));
    REFUSED(SHAPE, "[4, 5]", olk_matmul(F32(2, 3), F32(4, 5)));
    REFUSED(SHAPE, "[4]", olk_matmul(F32(2, 3), F32(4)));
    REFUSED(SHAPE, "", olk_matmul(olk_zeros(job, OLK_F32, (olk_shape){0}), F32(1, 1)));
    REFUSED(DTYPE, "bf16", olk_matmul(F32(2, 3), BF16(3, 5)));
    REFUSED(OVERFLOW, "", olk_matmul(F32(BIG, 0), F32(0, BIG)));
    REFUSED(SHAPE, "[3, 5]", olk_linear(F32(2, 3), F32(3, 5), NULL));
    REFUSED(SHAPE, "bias", olk_linear(F32(2, 3), F32(5, 3), F32(3)));
    REFUSED(SHAPE, "bias", olk_linear(F32(2, 3), F32(5, 3), F32(1, 5)));
    REFUSED(DTYPE, "bias", olk_linear(BF16(2, 3), BF16(5, 3), F32(5)));
    STOPPED(ARGUMENT, "-1", olk_linear_many(F32(3), -1, (olk_tensor *[]){F32(5, 3)}, NULL, outputs));
    STOPPED(ARGUMENT, "NULL", olk_linear_many(F32(3), 1, NULL, NULL, outputs));
    STOPPED(ARGUMENT, "NULL", olk_linear_many(F32(3), 1, (olk_tensor *[]){F32(5, 3)}, NULL, NULL));
    STOPPED(SHAPE, "[5]", olk_linear_many(F32(3), 2, (olk_tensor *[]){F32(5, 3), F32(5)}, NULL, outputs));
    REFUSED(SHAPE, "weight", olk_rms_norm(F32(2, 3), F32(2), 1e-5));
    REFUSED(SHAPE, "bias", olk_layer_norm(F32(2, 3), F32(3), F32(4), 1e-5));
    REFUSED(SHAPE, "addend", olk_add_rms_norm(F32(2, 3), F32(3), F32(3), 1e-5, NULL));
    REFUSED(DTYPE, "addend", olk_add_layer_norm(F32(3), BF16(3), F32(3), NULL, 1e-5, NULL));
    REFUSED(ARGUMENT, "addend", olk_add_rms_norm(F32(3), NULL, F32(3), 1e-5, NULL));
    REFUSED(DTYPE, "weight", olk_rms_norm(BF16(2, 3), F32(3), 1e-5));
    REFUSED(ARGUMENT, "epsilon", olk_rms_norm(F32(3), F32(3), -1));
    REFUSED(ARGUMENT, "epsilon", olk_layer_norm(F32(3), F32(3), NULL, NAN));
    REFUSED(ARGUMENT, "probability", olk_dropout(F32(3), 1, "label"));
    REFUSED(ARGUMENT, "-0.1", olk_dropout(F32(3), -0.1, "label"));
    REFUSED(ARGUMENT, "probability", olk_dropout(F32(3), NAN, "label"));
    REFUSED(ARGUMENT, "label", olk_dropout(F32(3), 0.5, NULL));
    assert_all_were_refused();
}

static void bad_index_values(void **state) {
    (void)state;
    on_device = true;
    REFUSED(INDEX, "7", olk_embedding(F32(7, 3), index_pair(7)));
    REFUSED(INDEX, "-1", olk_embedding(F32(7, 3), index_pair(-1)));
    REFUSED(INDEX, "4294967297", olk_embedding(F32(7, 3), index_pair((1LL << 32) + 1)));
    REFUSED(INDEX, "9", olk_embedding(F32(7, 3), olk_slice(index_pair(9), 0, 1, 1)));
    REFUSED(INDEX, "9", olk_embedding(F32(7, 3), olk_cast(olk_cast(index_pair(9), OLK_F32), OLK_I32)));
    REFUSED(INDEX, "7", olk_cross_entropy(F32(2, 7), index_pair(7)));
    REFUSED(INDEX, "2147483648", olk_cross_entropy(F32(2, 7), index_pair(1LL << 31)));
    REFUSED(INDEX, "7", olk_linear_cross_entropy(F32(2, 3), F32(7, 3), index_pair(7)));
    assert_all_were_refused();
}

static void bad_lookups_and_losses(void **state) {
    (void)state;
    REFUSED(INDEX, "", olk_embedding(F32(0, 3), I32(2)));
    REFUSED(INDEX, "7", olk_embedding_padded(F32(7, 3), I32(2), 7));
    REFUSED(INDEX, "-2", olk_embedding_padded(F32(7, 3), I32(2), -2));
    REFUSED(DTYPE, "f32", olk_embedding(F32(7, 3), F32(2)));
    REFUSED(SHAPE, "[7]", olk_embedding(F32(7), I32(2)));
    REFUSED(SHAPE, "", olk_embedding(F32(7, 3), I32(1, 1, 1, 1, 1, 1)));
    REFUSED(INDEX, "", olk_cross_entropy(F32(2, 0), I32(2)));
    REFUSED(SHAPE, "[3]", olk_cross_entropy(F32(2, 7), I32(3)));
    REFUSED(SHAPE, "[3, 2]", olk_cross_entropy(F32(2, 3, 7), I32(3, 2)));
    REFUSED(DTYPE, "f32", olk_cross_entropy(F32(2, 7), F32(2)));
    REFUSED(SHAPE, "[3, 7]", olk_linear_cross_entropy(F32(2, 3), F32(3, 7), I32(2)));
    REFUSED(SHAPE, "[3]", olk_linear_cross_entropy(F32(2, 3), F32(7, 3), I32(3)));
    REFUSED(SHAPE, "[3]", olk_linear_log_probs(F32(2, 3), F32(7, 3), I32(3)));
    REFUSED(INDEX, "7", olk_linear_log_probs(F32(2, 3), F32(7, 3), index_pair(7)));
    REFUSED(DTYPE, "bf16", olk_linear_cross_entropy(F32(2, 3), BF16(7, 3), I32(2)));
    assert_all_were_refused();
}

#define WITH(...)                                                                                            \
    &(olk_attention_options) {                                                                               \
        sizeof(olk_attention_options), __VA_ARGS__                                                           \
    }

static void bad_rope_and_attention(void **state) {
    (void)state;
    REFUSED(SHAPE, "[3, 2, 4]", olk_rope(F32(3, 2, 4), F32(2), NULL));
    REFUSED(SHAPE, "5", olk_rope(F32(1, 3, 2, 5), F32(2), NULL));
    REFUSED(SHAPE, "frequencies", olk_rope(HEADS, F32(4), NULL));
    REFUSED(DTYPE, "frequencies", olk_rope(BF16(1, 3, 2, 4), BF16(2), NULL));
    REFUSED(SHAPE, "positions", olk_rope(HEADS, F32(2), I32(3, 1)));
    REFUSED(DTYPE, "positions", olk_rope(HEADS, F32(2), F32(1, 3)));
    olk_tensor *query, *key;
    STOPPED(ARGUMENT, "key", (query = HEADS, olk_rope_in_place(&query, NULL, F32(2), NULL)));
    STOPPED(ARGUMENT, "one tensor", (query = key = HEADS, olk_rope_in_place(&query, &key, F32(2), NULL)));
    STOPPED(SHAPE, "key", (query = HEADS, key = F32(3), olk_rope_in_place(&query, &key, F32(2), NULL)));
    REFUSED(SHAPE, "[3, 2, 4]", olk_attention(F32(3, 2, 4), HEADS, HEADS, NULL));
    REFUSED(SHAPE, "", olk_attention(F32(2, 3, 2, 4), HEADS, HEADS, NULL));
    REFUSED(SHAPE, "", olk_attention(F32(1, 4, 2, 4), HEADS, HEADS, NULL));
    REFUSED(SHAPE, "", olk_attention(F32(1, 3, 3, 4), HEADS, HEADS, NULL));
    REFUSED(SHAPE, "", olk_attention(F32(1, 3, 2, 8), HEADS, HEADS, NULL));
    REFUSED(SHAPE, "value", olk_attention(HEADS, HEADS, F32(1, 4, 2, 4), NULL));
    REFUSED(SHAPE, "", olk_attention(HEADS, F32(1, 3, 0, 4), F32(1, 3, 0, 4), NULL));
    REFUSED(UNSUPPORTED, "256", olk_attention(F32(1, 1, 1, 257), F32(1, 1, 1, 257), F32(1, 1, 1, 257), NULL));
    REFUSED(DTYPE, "bf16", olk_attention(HEADS, HEADS, BF16(1, 3, 2, 4), NULL));
    REFUSED(ARGUMENT, "window", olk_attention(HEADS, HEADS, HEADS, WITH(.window = -1)));
    REFUSED(ARGUMENT, "scale", olk_attention(HEADS, HEADS, HEADS, WITH(.scale = NAN)));
    REFUSED(SHAPE, "documents", olk_attention(HEADS, HEADS, HEADS, WITH(.documents = I32(1, 4))));
    REFUSED(DTYPE, "documents", olk_attention(HEADS, HEADS, HEADS, WITH(.documents = F32(1, 3))));
    REFUSED(ARGUMENT, "size", olk_attention(HEADS, HEADS, HEADS, &(olk_attention_options){0}));
    assert_all_were_refused();
}

static void bad_backward(void **state) {
    (void)state;
    STOPPED(ARGUMENT, "NULL", olk_backward(NULL));
    STOPPED(SHAPE, "[3]", olk_backward(olk_gelu(trained(OLK_SHAPE(3)))));
    STOPPED(AUTOGRAD, "", olk_backward(spent_loss()));
    STOPPED(AUTOGRAD, "", olk_backward_from(olk_gelu(F32(3)), F32(3)));
    STOPPED(SHAPE, "[4]", olk_backward_from(olk_gelu(trained(OLK_SHAPE(3))), F32(4)));
    STOPPED(DTYPE, "bf16", olk_backward_from(olk_gelu(trained(OLK_SHAPE(3))), BF16(3)));
    STOPPED(ARGUMENT, "NULL", olk_backward_from(olk_gelu(trained(OLK_SHAPE(3))), NULL));
    assert_all_were_refused();
}

static void bad_call_fails_all_that_follows_and_stays_the_error(void **state) {
    (void)state;
    job = job_for_test(NULL);
    olk_tensor *good = F32(3, 3), *outputs[2] = {good, good};
    int line = __LINE__ + 1;
    olk_tensor *bad = olk_add(good, F32(2));
    assert_non_null(bad);
    olk_linear_many(bad, 2, (olk_tensor *[]){good, good}, NULL, outputs);
    olk_tensor *later[] = {olk_gelu(bad), olk_linear(good, good, bad), olk_slice(good, 9, 0, 1), outputs[0],
                           outputs[1]};
    for (int i = 0; i < COUNT_OF(later); i++)
        assert_true(later[i] && olk_tensor_failed(later[i]));
    assert_int_equal(olk_tensor_shape(bad).dims, 0);
    olk_backward(bad);
    olk_release(bad);
    float values[9];
    assert_int_equal(olk_tensor_read(good, values, OLK_F32, 9), OLK_ERROR_SHAPE);
    assert_int_equal(olk_tensor_read(bad, values, OLK_F32, 9), OLK_ERROR_SHAPE);
    assert_string_equal(olk_job_error(job)->op, "olk_add");
    assert_int_equal(olk_job_error(job)->line, line);
}

static void bad_index_outside_the_view_is_harmless(void **state) {
    (void)state;
    job = job_for_test(NULL);
    array rows = array_download(job, olk_embedding(F32(7, 3), olk_slice(index_pair(9), 0, 0, 1)));
    assert_int_equal(rows.count, 3);
    /* Any negative target is ignored, also one whose low 32 bits name a class. */
    array loss = array_download(job, olk_cross_entropy(F32(2, 7), index_pair(-(1LL << 32))));
    assert_near(loss.at[0], log(7), 1e-6);
    assert_near(loss.at[1], 1, 0);
}

int test_bad_calls(void) {
    const struct CMUnitTest tests[] = {
        OP_TEST(bad_tensors_and_views),
        OP_TEST(bad_handles_and_placements),
        OP_TEST(bad_maths),
        OP_TEST(bad_arithmetic),
        OP_TEST(bad_index_values),
        OP_TEST(bad_lookups_and_losses),
        OP_TEST(bad_rope_and_attention),
        OP_TEST(bad_backward),
        OP_TEST(bad_call_fails_all_that_follows_and_stays_the_error),
        OP_TEST(bad_index_outside_the_view_is_harmless),
    };
    return cmocka_run_group_tests_name("bad calls", tests, NULL, NULL);
}
