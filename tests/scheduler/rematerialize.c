/* In a block, backward rematerializes activations' and norms' outputs. A plain loop keeps them, and is
 * therefore the reference. */
#include "tests/scheduler/suites.h"

enum {
    SAMPLES = 32
};

/* The first two are [SAMPLES, width], the next two [width], and the rest [width, width]. */
enum {
    X,
    Y,
    GAIN,
    BIAS,
    FIRST,
    SECOND,
    PARAMETERS
};

typedef olk_tensor *stage(olk_tensor *const *at, olk_tensor *input);

typedef struct network {
    stage *make, *use;
    olk_job *job;
    olk_parameter *parameters[PARAMETERS];
    bool across_blocks;
    int64_t bytes_before, bytes_kept;
} network;

static olk_tensor *gelu(olk_tensor *const *at, olk_tensor *input) {
    (void)at;
    return olk_gelu(input);
}

static olk_tensor *gelu_tanh_of_copy(olk_tensor *const *at, olk_tensor *input) {
    (void)at;
    return olk_gelu_tanh(olk_negate(input));
}

static olk_tensor *swiglu_of_copies(olk_tensor *const *at, olk_tensor *input) {
    return olk_swiglu(olk_negate(input), olk_negate(at[Y]));
}

static olk_tensor *swiglu_by_itself(olk_tensor *const *at, olk_tensor *input) {
    (void)at;
    olk_tensor *copy = olk_negate(input);
    return olk_swiglu(copy, copy);
}

static olk_tensor *rms_norm(olk_tensor *const *at, olk_tensor *input) {
    return olk_rms_norm(input, at[GAIN], 1e-5);
}

static olk_tensor *add_layer_norm(olk_tensor *const *at, olk_tensor *input) {
    return olk_add_layer_norm(input, at[Y], at[GAIN], at[BIAS], 1e-5, NULL);
}

static olk_tensor *one_layer(olk_tensor *const *at, olk_tensor *made) {
    return olk_linear(made, at[FIRST], at[BIAS]);
}

static olk_tensor *two_layers(olk_tensor *const *at, olk_tensor *made) {
    olk_tensor *first = olk_linear(made, at[FIRST], NULL);
    return olk_add(first, olk_matmul(made, at[SECOND]));
}

static olk_tensor *beside_a_residual(olk_tensor *const *at, olk_tensor *made) {
    return olk_add(olk_linear(made, at[FIRST], NULL), made);
}

static olk_tensor *after_another_use(olk_tensor *const *at, olk_tensor *made) {
    olk_tensor *other = olk_negate(made);
    return olk_add(other, olk_linear(made, at[FIRST], NULL));
}

static olk_tensor *loss_of(olk_tensor *output) {
    return olk_loss_from(olk_sin(output), NULL);
}

static int64_t bytes_in_use(olk_job *job) {
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    assert_int_equal(olk_job_memory(job, &memory), OLK_OK);
    return memory.in_use;
}

static void tensors_in(olk_block *block, const network *net, olk_tensor **at) {
    for (int i = 0; i < PARAMETERS; i++)
        at[i] =
            block ? olk_block_parameter(block, net->parameters[i]) : olk_parameter_tensor(net->parameters[i]);
}

static void first_block(olk_block *block, void *context) {
    network *net = context;
    olk_tensor *at[PARAMETERS];
    tensors_in(block, net, at);
    net->bytes_before = bytes_in_use(net->job);
    olk_tensor *made = net->make(at, at[X]);
    olk_block_return(block, net->across_blocks ? made : net->use(at, made));
}

static void second_block(olk_block *block, void *context) {
    network *net = context;
    olk_tensor *at[PARAMETERS], *input = olk_block_input(block, 0);
    tensors_in(block, net, at);
    net->bytes_kept = bytes_in_use(net->job) - net->bytes_before;
    olk_block_return(block, loss_of(net->across_blocks ? net->use(at, input) : input));
}

static olk_model *build(network *net, olk_dtype dtype, int64_t width) {
    static const char *const names[] = {"x", "y", "gain", "bias", "first", "second"};
    olk_model *model = olk_model_create(net->job, dtype);
    olk_parameter_options options = OLK_PARAMETER_OPTIONS_INIT;
    options.deviation = 0.7;
    for (int i = 0; i < PARAMETERS; i++) {
        olk_shape shape =
            i == GAIN || i == BIAS ? OLK_SHAPE(width) : OLK_SHAPE(i < GAIN ? SAMPLES : width, width);
        net->parameters[i] = olk_model_add_parameter(model, names[i], shape, &options);
    }
    olk_model_add_block(model, first_block, net, net->parameters, PARAMETERS);
    olk_model_add_block(model, second_block, net, net->parameters, PARAMETERS);
    olk_model_build(model, OLK_WEIGHTS_RANDOM);
    return model;
}

static void find_gradients(network *net, olk_dtype dtype, int64_t width, bool in_blocks, tiny_values *found) {
    net->job = test_job_create(NULL);
    olk_model *model = build(net, dtype, width);
    if (in_blocks) {
        olk_forward_backward(model, &(olk_batch){sizeof(olk_batch), .rows = 1});
    } else {
        olk_tensor *at[PARAMETERS];
        olk_scope_begin(net->job);
        tensors_in(NULL, net, at);
        olk_backward(loss_of(net->use(at, net->make(at, at[X]))));
        olk_scope_end(net->job);
    }
    found->count = 0;
    for (int i = 0; i < PARAMETERS; i++) {
        int64_t count = weight_count(net->parameters[i]);
        olk_parameter_read_gradient(net->parameters[i], 0, count, found->at + found->count);
        found->count += count;
    }
    assert_job_ok(net->job);
    olk_model_destroy(model);
    test_job_destroy(net->job);
}

static void assert_same_gradients(network net, olk_dtype dtype, int64_t width) {
    static tiny_values kept, rematerialized, zeros;
    find_gradients(&net, dtype, width, false, &kept);
    find_gradients(&net, dtype, width, true, &rematerialized);
    assert_true(relative_distance(zeros.at, kept.at, kept.count) == 1);
    assert_memory_equal(rematerialized.at, kept.at, (size_t)kept.count * sizeof(float));
}

static void rematerialized_outputs_give_the_same_gradients(void **state) {
    (void)state;
    stage *makers[] = {gelu, gelu_tanh_of_copy, swiglu_of_copies, swiglu_by_itself, rms_norm, add_layer_norm};
    stage *others[] = {two_layers, beside_a_residual, after_another_use};
    for (int i = 0; i < COUNT_OF(makers); i++) {
        assert_same_gradients((network){makers[i], one_layer}, OLK_F32, 21);
        assert_same_gradients((network){makers[i], one_layer}, OLK_BF16, 24);
        assert_same_gradients((network){makers[i], others[i % 3]}, i < 3 ? OLK_F32 : OLK_BF16, 21);
    }
    assert_same_gradients((network){swiglu_of_copies, two_layers}, OLK_BF16, 24);
    assert_same_gradients((network){rms_norm, one_layer, .across_blocks = true}, OLK_F32, 21);
}

/* Beside the block's result, each keeps the inputs that it copied, and a norm its two statistics
 * for a row. */
static void rematerialized_outputs_are_not_kept(void **state) {
    (void)state;
    const int64_t width = 64, matrix = SAMPLES * width * (int64_t)sizeof(float);
    const struct {
        stage *make;
        int matrices;
    } cases[] = {
        {gelu, 1}, {gelu_tanh_of_copy, 2}, {swiglu_of_copies, 3}, {rms_norm, 1}, {add_layer_norm, 2}};
    static tiny_values gradients;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        network net = {cases[i].make, two_layers};
        find_gradients(&net, OLK_F32, width, true, &gradients);
        assert_int_equal(net.bytes_kept / matrix, cases[i].matrices);
    }
}

int test_rematerialize(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rematerialized_outputs_give_the_same_gradients),
        cmocka_unit_test(rematerialized_outputs_are_not_kept),
    };
    return cmocka_run_group_tests_name("remaking", tests, NULL, NULL);
}
