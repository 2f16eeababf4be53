/* Layers whose weights lie side by side share their matmuls, and the ops after them take slices with no copy.
 * The reference is the same network made of olk_linear and olk_rope, which join nothing. */
#include <string.h>

#include "tests/scheduler/suites.h"

enum {
    SAMPLES = 2,
    TOKENS = 5,
    HIDDEN_SIZE = 16,
    HEAD_DIM = 16,
    HEADS = 4,
    KV_HEADS = 2,
    MLP_HEADS = 3 /* the MLP's size, in heads */
};

enum {
    X,
    QUERY,
    KEY,
    VALUE,
    GATE,
    UP,
    QUERY_BIAS,
    KEY_BIAS,
    VALUE_BIAS,
    GATE_BIAS,
    UP_BIAS,
    QUERY_NORM,
    KEY_NORM,
    PARAMETERS
};

#define BIAS_OF(weight) ((weight) + QUERY_BIAS - QUERY)
#define BIASES (((1U << 5) - 1) << QUERY_BIAS)

typedef struct variant {
    olk_dtype dtype;
    int64_t head_dim; /* 0 means HEAD_DIM, a multiple of the vector size */
    bool head_norms, plain_loop;
    bool copying_rope; /* olk_rope, though the layers join */
    bool rereads;      /* the loss also has the queries from before RoPE, and the gate */
    /* Each has a bit for a parameter. */
    unsigned absent, added_frozen, frozen_later, used_again;
} variant;

typedef struct launches {
    int matmuls, copies, ropes, column_sums;
} launches;

typedef struct network {
    variant as;
    bool joins;
    olk_job *job;
    olk_parameter *parameters[PARAMETERS];
    launches counted;
    int64_t held_after_attention; /* bytes */
    tiny_values gradients;
} network;

static int64_t heads_of(int weight) {
    return weight == QUERY ? HEADS : weight < GATE ? KV_HEADS : MLP_HEADS;
}

static void project(const network *net, olk_tensor *const *at, int first, int count, olk_tensor **outputs) {
    if (net->joins)
        olk_linear_many(at[X], count, &at[first], &at[BIAS_OF(first)], outputs);
    for (int i = 0; i < count && !net->joins; i++)
        outputs[i] = olk_linear(at[X], at[first + i], at[BIAS_OF(first + i)]);
}

static olk_tensor *loss_of(olk_tensor *output) {
    return olk_loss_from(olk_sin(output), NULL);
}

static olk_tensor *attention_loss(network *net, olk_tensor *const *at) {
    int64_t head_dim = net->as.head_dim;
    olk_tensor *flat[3], *heads[3];
    project(net, at, QUERY, 3, flat);
    for (int i = 0; i < 3; i++) {
        heads[i] = olk_reshape(flat[i], OLK_SHAPE(SAMPLES, TOKENS, heads_of(QUERY + i), head_dim));
        if (i > 0 || !net->as.rereads)
            olk_release(flat[i]);
        if (i < 2 && net->as.head_norms)
            heads[i] = olk_rms_norm(heads[i], at[QUERY_NORM + i], 1e-5);
    }
    const float rates[] = {1, 0.7f, 0.5f, 0.3f, 0.2f, 0.1f, 0.05f, 0.02f};
    olk_tensor *frequencies =
        olk_tensor_from(net->job, rates, OLK_F32, OLK_SHAPE(head_dim / 2), OLK_REPLICATED);
    bool in_place = net->joins && !net->as.copying_rope;
    if (in_place)
        olk_rope_in_place(&heads[0], &heads[1], frequencies, NULL);
    for (int i = 0; i < 2 && !in_place; i++) {
        olk_tensor *unrotated = heads[i];
        heads[i] = olk_rope(unrotated, frequencies, NULL);
        olk_release(unrotated);
    }
    olk_tensor *mixed = olk_attention(heads[0], heads[1], heads[2], NULL);
    olk_release(heads[2]);
    olk_memory_info memory = OLK_MEMORY_INFO_INIT;
    olk_job_memory(net->job, &memory);
    net->held_after_attention = memory.split.activations;
    olk_tensor *loss = loss_of(mixed);
    return net->as.rereads ? olk_add(loss, loss_of(flat[0])) : loss;
}

static olk_tensor *mlp_loss(const network *net, olk_tensor *const *at) {
    olk_tensor *halves[2];
    project(net, at, GATE, 2, halves);
    if (!net->as.rereads)
        return loss_of(olk_swiglu(halves[0], halves[1]));
    olk_tensor *of_gate = loss_of(halves[0]); /* which backward reaches after SwiGLU */
    return olk_add(of_gate, loss_of(olk_swiglu(halves[0], halves[1])));
}

static olk_tensor *whole_loss(network *net, olk_block *block) {
    olk_tensor *at[PARAMETERS] = {NULL};
    for (int i = 0; i < PARAMETERS; i++)
        if (net->parameters[i])
            at[i] = block ? olk_block_parameter(block, net->parameters[i])
                          : olk_parameter_tensor(net->parameters[i]);
    olk_tensor *loss = attention_loss(net, at);
    loss = olk_add(loss, mlp_loss(net, at));
    for (int i = 0; i < PARAMETERS; i++)
        if (net->as.used_again >> i & 1)
            loss = olk_add(loss, loss_of(at[i]));
    return loss;
}

static void run_block(olk_block *block, void *context) {
    olk_block_return(block, whole_loss(context, block));
}

static olk_shape shape_of(int parameter, int64_t head_dim) {
    if (parameter == X)
        return OLK_SHAPE(SAMPLES, TOKENS, HIDDEN_SIZE);
    if (parameter <= UP)
        return OLK_SHAPE(heads_of(parameter) * head_dim, HIDDEN_SIZE);
    if (parameter <= UP_BIAS)
        return OLK_SHAPE(heads_of(parameter - QUERY_BIAS + QUERY) * head_dim);
    return OLK_SHAPE(head_dim);
}

static olk_model *build(network *net) {
    olk_model *model = olk_model_create(net->job, net->as.dtype);
    olk_parameter_options options = OLK_PARAMETER_OPTIONS_INIT;
    for (int i = 0; i < PARAMETERS; i++) {
        options.deviation = i >= QUERY && i <= UP ? 0.25 : 1;
        options.frozen = net->as.added_frozen >> i & 1;
        if (!(net->as.absent >> i & 1))
            net->parameters[i] = olk_model_add_parameter(model, (char[]){(char)('a' + i), 0},
                                                         shape_of(i, net->as.head_dim), &options);
    }
    olk_model_add_block(model, run_block, net, net->parameters, PARAMETERS);
    olk_model_build(model, OLK_WEIGHTS_RANDOM);
    for (int i = 0; i < PARAMETERS; i++)
        if (net->as.frozen_later >> i & 1)
            olk_parameter_set_frozen(net->parameters[i], true);
    return model;
}

/* Of the layer's own ops, and not the losses'. */
static void count_launch(const olk_launch_info *launch, void *context) {
    launches *count = context;
    bool is_layers =
        !strstr(launch->op, "loss") && !strstr(launch->op, "backward") && !strstr(launch->op, "sin");
    if (strcmp(launch->kernel, "matmul") == 0)
        count->matmuls++;
    else if (strcmp(launch->kernel, "rope") == 0)
        count->ropes++;
    else if (strcmp(launch->kernel, "column_sum") == 0)
        count->column_sums++;
    else if (strcmp(launch->kernel, "copy") == 0 && is_layers)
        count->copies++;
}

/* Two passes, of which the first overwrites the gradients and the second adds to them. */
static void find_gradients(network *net) {
    net->job = test_job_create(NULL);
    olk_model *model = build(net);
    olk_profile_start(net->job);
    for (int pass = 0; pass < 2 && net->as.plain_loop; pass++) {
        olk_scope_begin(net->job);
        olk_backward(whole_loss(net, NULL));
        olk_scope_end(net->job);
    }
    if (!net->as.plain_loop)
        olk_forward_backward(model, &(olk_batch){sizeof(olk_batch), .rows = 2, .micro_rows = 1});
    olk_profile_stop(net->job, count_launch, &net->counted);
    for (int i = 0; i < PARAMETERS; i++) {
        if (!net->parameters[i] || net->as.added_frozen >> i & 1)
            continue;
        int64_t count = weight_count(net->parameters[i]);
        olk_parameter_read_gradient(net->parameters[i], 0, count, net->gradients.at + net->gradients.count);
        net->gradients.count += count;
    }
    assert_job_ok(net->job);
    olk_model_destroy(model);
    test_job_destroy(net->job);
}

/* Returns the joined network's launches in one pass. */
static launches assert_same_gradients(variant as) {
    static network separate, joined;
    static tiny_values zeros;
    as.head_dim = as.head_dim ? as.head_dim : HEAD_DIM;
    separate = (network){as};
    joined = (network){as, .joins = true};
    find_gradients(&separate);
    find_gradients(&joined);
    const tiny_values *expected = &separate.gradients;
    assert_true(relative_distance(zeros.at, expected->at, expected->count) == 1);
    /* In bf16 the separate layers round the input's gradient after each of their contributions. */
    assert_near(relative_distance(joined.gradients.at, expected->at, expected->count), 0,
                as.dtype == OLK_BF16 ? 0x1p-8 : F32_MATCH);
    assert_true(!as.copying_rope || joined.held_after_attention <= separate.held_after_attention);
    launches both = joined.counted;
    return (launches){both.matmuls / 2, both.copies / 2, both.ropes / 2, both.column_sums / 2};
}

static void layers_side_by_side_share_their_launches(void **state) {
    (void)state;
    for (int form = 0; form < 8; form++) {
        variant as = {form & 1 ? OLK_BF16 : OLK_F32, .head_norms = form & 2, .plain_loop = form & 4};
        launches count = assert_same_gradients(as);
        assert_int_equal(count.matmuls, 2 * 3);
        assert_int_equal(count.column_sums, 2);
        assert_int_equal(count.copies, 0);
        /* Norms leave the queries and keys apart, but not their gradients. */
        assert_int_equal(count.ropes, as.head_norms ? 3 : 2);
    }
}

static void slices_need_not_be_whole_vectors(void **state) {
    (void)state;
    for (int form = 0; form < 4; form++) {
        variant as = {form & 1 ? OLK_BF16 : OLK_F32, .head_dim = 6, .head_norms = form & 2, .absent = BIASES};
        launches count = assert_same_gradients(as);
        assert_int_equal(count.matmuls, 2 * 3);
        assert_int_equal(count.copies, 0);
    }
}

static void any_parameter_can_be_frozen_or_used_again(void **state) {
    (void)state;
    for (int i = 0; i < PARAMETERS; i += is_simulated() ? 3 : 1) {
        assert_same_gradients((variant){.head_norms = true, .added_frozen = 1U << i});
        assert_same_gradients((variant){.head_norms = i % 2, .frozen_later = 1U << i});
        assert_same_gradients((variant){.used_again = 1U << i});
    }
    assert_same_gradients((variant){.frozen_later = 1U << X | 1U << KEY | 1U << GATE, .absent = BIASES});
    assert_same_gradients((variant){.absent = 1U << KEY_BIAS | 1U << UP_BIAS});
}

static void layers_that_are_all_frozen_still_share(void **state) {
    (void)state;
    assert_int_equal(assert_same_gradients((variant){.added_frozen = ~(1U << X)}).matmuls, 2 * 2);
}

static void a_slice_that_is_read_again_is_not_written_over(void **state) {
    (void)state;
    assert_same_gradients((variant){.rereads = true});
    assert_same_gradients((variant){.rereads = true, .head_norms = true, .plain_loop = true});
}

static void values_do_not_keep_unrotated_queries_and_keys_alive(void **state) {
    (void)state;
    assert_same_gradients((variant){.copying_rope = true});
    assert_same_gradients((variant){.copying_rope = true, .head_norms = true});
}

static void rope_takes_over_memory_that_recovery_then_drops(void **state) {
    (void)state;
    olk_job *job = test_job_create(NULL);
    olk_shape shape = OLK_SHAPE(SAMPLES, TOKENS, HEADS, HEAD_DIM);
    olk_tensor *frequencies = olk_zeros(job, OLK_F32, OLK_SHAPE(HEAD_DIM / 2));
    olk_tensor *query = olk_zeros(job, OLK_F32, shape), *key = olk_zeros(job, OLK_F32, shape), *spent = query;
    olk_memory_info before = OLK_MEMORY_INFO_INIT, after = before;
    olk_job_memory(job, &before);
    olk_rope_in_place(&query, &key, frequencies, NULL);
    olk_job_memory(job, &after);
    assert_true(after.peak - before.peak < (int64_t)sizeof(float[SAMPLES][TOKENS][HEADS][HEAD_DIM]));
    assert_true(olk_tensor_failed(spent) && !olk_tensor_failed(query) && !olk_tensor_failed(key));

    olk_raise(job, &(olk_error){.kind = OLK_ERROR_USER, .message = "on purpose"});
    assert_int_equal(olk_recover(job, NULL), OLK_OK);
    assert_true(olk_tensor_failed(query) && olk_tensor_failed(key) && !olk_tensor_failed(frequencies));
    test_job_destroy(job);
}

int test_joining(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_side_by_side_share_their_launches),
        cmocka_unit_test(slices_need_not_be_whole_vectors),
        cmocka_unit_test(any_parameter_can_be_frozen_or_used_again),
        cmocka_unit_test(layers_that_are_all_frozen_still_share),
        cmocka_unit_test(a_slice_that_is_read_again_is_not_written_over),
        cmocka_unit_test(values_do_not_keep_unrotated_queries_and_keys_alive),
        cmocka_unit_test(rope_takes_over_memory_that_recovery_then_drops),
    };
    return cmocka_run_group_tests_name("joining", tests, NULL, NULL);
}
