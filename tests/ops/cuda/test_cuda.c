/* Compares the cuda kernels with cpu's at the edges of grids, tiles and vectors, and tests the plug-in's
 * handling of failures. */
#include <stdlib.h>

#include "tests/ops/cuda/twins.h"
#include "tests/sim/probe.h"

/* These are just more blocks and threads than the largest grid has, so that each kernel's grid-stride loop
 * repeats. */
enum {
    BLOCKS = 8192 + 3,
    THREADS = BLOCKS * 256 + 1
};

static void elementwise(twin *side) {
    float *a = take_floats(side, THREADS), *b = take_floats(side, THREADS), *out = take_floats(side, THREADS);
    RUN(side, gelu, (&(olk_gelu_args){.out = out, .input = a, .count = THREADS}));
    RUN(side, add, (&(olk_add_args){.out = a, .a = a, .b = out, .count = THREADS, .period = THREADS}));
    RUN(side, swiglu, (&(olk_swiglu_args){.out = out, .gate = a, .up = b, .count = THREADS}));
    olk_dropout_args dropout = {.out = b,
                                .input = out,
                                .samples = 1,
                                .sample_size = THREADS,
                                .key = 5,
                                .threshold = 1u << 30,
                                .scale = 2};
    RUN(side, dropout, &dropout);
    olk_copy_args copy = {.to = a,
                          .from = b,
                          .dims = 1,
                          .size = {THREADS},
                          .to_stride = {1},
                          .from_stride = {1},
                          .accumulate = true};
    RUN(side, copy, &copy);
}

static olk_norm_args normalise_forward(twin *side, int64_t rows, int64_t columns, bool centred) {
    olk_norm_args norm = {.rows = rows, .hidden_size = columns, .epsilon = 0.1f};
    norm.means = centred ? take_floats(side, rows) : NULL;
    norm.input = take_floats(side, rows * columns);
    norm.weight = take_floats(side, columns);
    norm.out = take_floats(side, rows * columns);
    norm.rstds = take_floats(side, rows);
    RUN(side, norm, &norm);
    return norm;
}

static void normalise(twin *side, int64_t rows, int64_t columns, bool centred) {
    olk_norm_args norm = normalise_forward(side, rows, columns, centred);
    olk_norm_backward_args backward = {.input = norm.input,
                                       .weight = norm.weight,
                                       .rstds = norm.rstds,
                                       .rows = rows,
                                       .hidden_size = columns};
    /* With this gradient a column's terms have one sign, and their sum does not cancel. */
    backward.d_out = norm.out;
    backward.d_input = take_floats(side, rows * columns);
    backward.d_weight = take_floats(side, columns);
    backward.means = norm.means;
    backward.d_bias = centred ? take_floats(side, columns) : NULL;
    backward.accumulate = centred;
    RUN(side, norm_backward, &backward);
}

static void norms(twin *side) {
    normalise_forward(side, BLOCKS * 128, 1, false);
    normalise(side, BLOCKS * 8, 3, false);
}

static void cross_entropy(twin *side) {
    olk_cross_entropy_args args = {.rows = BLOCKS, .classes = 7, .stride = 8};
    args.logits = args.d_logits = take_floats(side, args.rows * args.stride);
    args.targets = take_integers(side, args.rows, -1, 7);
    args.loss = take_floats(side, 2);
    args.d_loss = take_floats(side, 1);
    RUN(side, cross_entropy, &args);
}

static void gradients_and_updates(twin *side) {
    float *a = take_floats(side, THREADS), *b = take_floats(side, THREADS), *c = take_floats(side, THREADS);
    RUN(side, swiglu_backward,
        (&(olk_swiglu_backward_args){
            .d_gate = b, .d_up = c, .d_out = a, .gate = a, .up = a, .count = THREADS}));
    RUN(side, fill_normal, (&(olk_fill_normal_args){.out = a, .count = THREADS, .key = 7, .deviation = 1}));
    RUN(side, column_sum, (&(olk_column_sum_args){.sums = a, .input = b, .rows = 1, .columns = THREADS}));
    RUN(side, update,
        (&(olk_update_args){
            .weights = c, .gradients = b, .count = THREADS, .rule = {.gradient_scale = 1, .rate = 1}}));
}

static void embeddings(twin *side) {
    float *table = take_floats(side, THREADS), *out = take_floats(side, THREADS);
    const int32_t *ids = take_integers(side, 1, 0, 1);
    RUN(side, embedding,
        (&(olk_embedding_args){
            .out = out, .table = table, .ids = ids, .count = 1, .hidden_size = THREADS, .entries = 1}));
    olk_embedding_backward_args backward = {.d_table = table,
                                            .d_out = out,
                                            .ids = ids,
                                            .count = 1,
                                            .hidden_size = THREADS,
                                            .entries = 1,
                                            .padding_id = -1};
    side->device.deterministic = true;
    RUN(side, embedding_backward, &backward);
    side->device.deterministic = false;
    RUN(side, embedding_backward, &backward);
}

/* Rows that no grid's step is a multiple of. */
static void joined_halves(twin *side) {
    const int64_t columns = 1001, count = (THREADS / columns + 1) * columns;
    const olk_runs runs = {columns, columns};
    float *both = take_floats(side, 2 * count), *out = take_floats(side, count), *up = both + columns;
    RUN(side, swiglu, (&(olk_swiglu_args){OLK_F32, out, both, up, count, runs}));
    RUN(side, swiglu_backward,
        (&(olk_swiglu_backward_args){OLK_F32, both, up, out, both, up, count, out, runs}));
}

static void rotations(twin *side) {
    olk_rope_args args = {.batch_size = THREADS / 3 + 1, .tokens = 3, .heads = 1, .head_dim = 2};
    args.input = take_floats(side, args.batch_size * args.tokens * args.head_dim);
    args.out = take_floats(side, args.batch_size * args.tokens * args.head_dim);
    args.frequencies = take_floats(side, 1);
    RUN(side, rope, &args);
}

/* With an odd count, as above, a thread takes one element at a time. Here it writes 16 bytes. */
static void *repeat_a_vector(twin *side, olk_dtype dtype) {
    int64_t columns = 16 / (int64_t)olk_dtype_size(dtype);
    olk_copy_args args = {.to_dtype = dtype,
                          .dims = 2,
                          .size = {THREADS, columns},
                          .to_stride = {columns, 1},
                          .from_stride = {0, 1}};
    args.from = take_floats(side, columns);
    args.to = take_floats(side, (int64_t)THREADS * 4);
    RUN(side, copy, &args);
    return args.to;
}

static void moved_vectors(twin *side) {
    olk_add_args args = {.count = (int64_t)THREADS * 4, .period = 4};
    args.a = args.out = repeat_a_vector(side, OLK_F32);
    args.b = take_floats(side, args.period);
    RUN(side, add, &args);
}

static void converted_vectors(twin *side) {
    repeat_a_vector(side, OLK_BF16);
}

static olk_heads take_heads(twin *side, const olk_attention_args *args, int64_t tokens, int64_t heads) {
    int64_t token_stride = heads * args->head_dim;
    return (olk_heads){take_floats(side, args->batch_size * tokens * token_stride), tokens * token_stride,
                       token_stride};
}

static void attend(twin *side, olk_attention_args args) {
    int64_t query_count = args.batch_size * args.queries * args.heads * args.head_dim;
    args.query = take_heads(side, &args, args.queries, args.heads);
    args.key = take_heads(side, &args, args.keys, args.kv_heads);
    args.value = take_heads(side, &args, args.keys, args.kv_heads);
    args.out = take_floats(side, query_count);
    args.lse = take_floats(side, args.batch_size * args.heads * args.queries);
    RUN(side, attention, &args);
    olk_attention_backward_args backward = {.forward = args, .d_out = take_floats(side, query_count)};
    backward.d_query = take_heads(side, &args, args.queries, args.heads);
    backward.d_key = take_heads(side, &args, args.keys, args.kv_heads);
    backward.d_value = take_heads(side, &args, args.keys, args.kv_heads);
    RUN(side, attention_backward, &backward);
}

static void short_attentions(twin *side) {
    attend(side, (olk_attention_args){.batch_size = BLOCKS,
                                      .queries = 2,
                                      .keys = 3,
                                      .heads = 1,
                                      .kv_heads = 1,
                                      .head_dim = 2,
                                      .scale = 1});
}

static void work_past_the_largest_grid_is_done(void **state) {
    (void)state;
    compare_twins(elementwise, 1e-5);
    compare_twins(gradients_and_updates, 1e-5);
    compare_twins(embeddings, 0);
    compare_twins(joined_halves, 1e-5);
    compare_twins(rotations, 1e-5);
    compare_twins(moved_vectors, 0);
    compare_twins(converted_vectors, 0);
    compare_twins(norms, 1e-5);
    compare_twins(cross_entropy, 1e-5);
    compare_twins(short_attentions, 1e-5);
}

static void attention_in_every_tiling(twin *side) {
    static const int head_dims[] = {31, 32, 33, 64, 65, 128, 129, 255, 256};
    static const int windows[] = {0, 2, 17, 64, 130};
    for (int i = 0; i < COUNT_OF(head_dims) * COUNT_OF(windows); i++) {
        int head_dim = head_dims[i % COUNT_OF(head_dims)];
        olk_attention_args args = {
            .batch_size = 1, .heads = 2, .kv_heads = 1, .head_dim = head_dim, .scale = 0.3f};
        args.window = windows[i % COUNT_OF(windows)];
        args.queries = (head_dim <= 64 ? 129 : 47) + i % 4;
        args.keys = args.queries + i % 7 * 11;
        args.documents = i % 4 == 0 ? take_integers(side, args.keys, 0, 3) : NULL;
        attend(side, args);
    }
}

static void masks_hold_at_the_edges_of_tiles(void **state) {
    (void)state;
    compare_twins(attention_in_every_tiling, 2e-5);
}

/* The sizes lie around a band's height, and around the row lengths that part of a warp, a warp and a block
 * hold, with and without vector loads. */
static void sums_in_bands_and_strips(twin *side) {
    static const int shapes[][2] = {{1, 2052},  {15, 2048}, {17, 513},  {33, 511}, {127, 33},
                                    {129, 132}, {300, 128}, {18, 4100}, {9, 1025}, {7, 4096},
                                    {531, 20},  {70, 64},   {41, 516}};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        olk_column_sum_args args = {.rows = shapes[i][0], .columns = shapes[i][1]};
        args.input = take_floats(side, args.rows * args.columns);
        args.sums = take_floats(side, args.columns);
        RUN(side, column_sum, &args);
        normalise(side, args.rows, args.columns, false);
        normalise(side, args.rows, args.columns, true);
    }
}

static void sums_hold_at_the_edges_of_bands_and_strips(void **state) {
    (void)state;
    compare_twins(sums_in_bands_and_strips, 1e-5);
}

/* A row is held in shared memory, or is read in vectors and single elements. An odd stride allows only single
 * elements. */
static void long_rows_of_logits(twin *side) {
    static const int shapes[][2] = {{512, 512},     {1031, 1032},   {9001, 9004}, {24576, 24576},
                                    {24583, 24584}, {45059, 45060}, {4099, 4099}};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        olk_cross_entropy_args args = {.rows = 3, .classes = shapes[i][0], .stride = shapes[i][1]};
        args.logits = args.d_logits = take_floats(side, args.rows * args.stride);
        args.targets = take_integers(side, args.rows, -shapes[i][0] / 2, shapes[i][0]);
        args.loss = take_floats(side, 2);
        args.d_loss = take_floats(side, 1);
        RUN(side, cross_entropy, &args);
    }
}

static void every_logit_of_a_long_row_is_visited(void **state) {
    (void)state;
    compare_twins(long_rows_of_logits, 1e-6);
}

/* Skips the test on a real GPU. */
static olk_sim_record record_of(void (*work)(twin *side)) {
    const olk_sim_probe *simulator = plugin_symbol(OLK_SIM_PROBE);
    if (!simulator) {
        skip();
        return (olk_sim_record){0};
    }
    simulator->start();
    compare_twins(work, 1e-5);
    return simulator->stop();
}

/* Only the interpreter of PTX counts loads. Each thread's scalars add a little. */
static void assert_loads(void (*work)(twin *side), int64_t floats) {
    int64_t loaded = record_of(work).loaded_bytes;
    if (loaded == 0)
        skip();
    assert_in_range(loaded, 4 * floats, 4 * floats * 6 / 5);
}

enum {
    NORM_ROWS = 5,
    NORM_COLUMNS = 1536,
    HELD_LOGITS = 24576,
    MORE_LOGITS = 8192
};

static void layer_norm(twin *side) {
    normalise_forward(side, NORM_ROWS, NORM_COLUMNS, true);
}

static void a_norm_reads_its_rows_once(void **state) {
    (void)state;
    /* And the weights once for each. */
    assert_loads(layer_norm, 2 * NORM_ROWS * NORM_COLUMNS);
}

static void one_row_of_logits(twin *side) {
    olk_cross_entropy_args args = {.rows = 1, .classes = HELD_LOGITS + MORE_LOGITS};
    args.stride = args.classes;
    args.logits = args.d_logits = take_floats(side, args.classes);
    args.targets = take_integers(side, 1, 0, HELD_LOGITS);
    args.d_loss = take_floats(side, 1);
    RUN(side, cross_entropy, &args);
}

static void the_start_of_a_row_of_logits_is_read_once(void **state) {
    (void)state;
    assert_loads(one_row_of_logits, HELD_LOGITS + 2 * MORE_LOGITS);
}

/* Eight row groups of this size fit on a multiprocessor. */
static void tall_norm_backward(twin *side) {
    olk_norm_backward_args args = {.rows = 108 * 8 * 9, .hidden_size = 127};
    args.d_out = args.input = take_floats(side, args.rows * args.hidden_size);
    args.d_input = take_floats(side, args.rows * args.hidden_size);
    args.weight = take_floats(side, args.hidden_size);
    args.rstds = take_floats(side, args.rows);
    RUN(side, norm_backward, &args);
}

/* The simulated Ampere has 108 multiprocessors. */
static int reopen_as_ampere(void **state) {
    return close_twins(state) || setenv("OARLOCK_SIM_GPU", "ampere", 1) || open_twins(state);
}

static void the_bands_of_norm_backward_fill_the_gpu_once(void **state) {
    (void)state;
    assert_int_equal(record_of(tall_norm_backward).blocks, 108 * 8);
    compare_twins(sums_in_bands_and_strips, 1e-5);
}

/* Runs more shapes and alignments than the cache of algorithms holds, twice over, each with a new bias. */
static void many_matmuls(twin *side) {
    for (int i = 0; i < 2 * 300; i++) {
        int shape = i % 300;
        olk_matmul_args args = {.m = 1 + shape % 10, .n = 1 + shape / 10 % 10, .k = 4, .a_stride = 4};
        args.b_stride = args.n;
        args.c_stride = args.n + 1;
        args.a = take_floats(side, args.m * args.k + 2) + shape / 100;
        args.b = take_floats(side, args.k * args.n);
        args.c = take_floats(side, args.m * args.c_stride);
        for (int repeat = 0; repeat < 2; repeat++) {
            args.bias = take_floats(side, args.n + 2) + i / 300 * 2;
            RUN(side, matmul, &args);
        }
    }
}

static void cached_matmul_algorithms_are_reused_and_evicted(void **state) {
    (void)state;
    compare_twins(many_matmuls, 1e-5);
}

/* The simulator has no epilogue for a bias that is aligned only to its element. */
static void matmul_with_odd_bias(twin *side) {
    olk_matmul_args args = {.m = 5, .n = 7, .k = 4, .a_stride = 4, .b_stride = 7, .c_stride = 9};
    args.a = take_floats(side, args.m * args.k);
    args.b = take_floats(side, args.k * args.n);
    args.c = take_floats(side, args.m * args.c_stride);
    args.bias = take_floats(side, args.n + 1) + 1;
    RUN(side, matmul, &args);
}

static void a_bias_with_no_epilogue_is_added_apart(void **state) {
    (void)state;
    const olk_sim_probe *simulator = plugin_symbol(OLK_SIM_PROBE);
    if (simulator)
        simulator->start();
    compare_twins(matmul_with_odd_bias, 1e-5);
    if (simulator)
        assert_int_equal(simulator->stop().launches, 2);
}

static void updates(twin *side) {
    for (int i = 0; i < 8; i++) {
        olk_update_args args = {.count = 1000 + i % 2,
                                .rule = {0.7f, 1e-3f, 1e-2f, 0.1f, 0.05f, 1e-8f, .variance_scale = 1.3f}};
        args.weights = take_floats(side, args.count);
        args.gradients = take_floats(side, args.count);
        args.bf16_weights = (uint16_t *)take_floats(side, args.count);
        if (i >= 4) {
            args.momentum_buffer = take_floats(side, args.count);
            args.rule.coupled_decay = 0.01f;
            args.rule.momentum = 0.9f;
            args.rule.one_minus_dampening = 0.7f;
            args.rule.rmsprop = i >= 6;
            args.rule.nesterov = i < 6;
        }
        if (i % 4 >= 2) {
            args.exp_avg = take_floats(side, args.count);
            /* As floats, these are from 0.5 to 1. */
            args.exp_avg_sq = (float *)take_integers(side, args.count, 0x3f000000, 0x3f800000);
        }
        RUN(side, update, &args);
    }
}

static void updates_have_the_bits_of_cpu(void **state) {
    (void)state;
    compare_twins(updates, 0);
}

static void a_failed_allocation_leaves_the_device_usable(void **state) {
    (void)state;
    void *memory;
    assert_int_equal(cuda.table->allocate(&cuda.device, (size_t)1 << 50, &memory), OLK_FAILED);
    assert_int_equal(cuda.device.error.kind, OLK_ERROR_OUT_OF_MEMORY);
    assert_int_equal(cuda.device.error.stage, OLK_STAGE_ALLOCATE);
    assert_false(cuda.device.error.sticky);
    compare_twins(updates, 0);
}

static void wait_for_channel(const olk_channel_table *table, olk_channel *channel, olk_result result) {
    while (result == OLK_PENDING)
        result = table->poll(&cuda.device, channel);
    check_done(&cuda, result);
}

/* One channel holds the device with a receive that nobody answers, which only the simulator allows of one
 * rank. */
static void a_busy_channel_is_abandoned_behind_a_stuck_one(void **state) {
    (void)state;
    const olk_sim_probe *simulator = plugin_symbol(OLK_SIM_PROBE);
    if (!simulator) {
        skip();
        return;
    }
    const olk_channel_table *table = plugin_entry()(OLK_PLUGIN_VERSION)->channels;
    olk_transfer receive = {OLK_EXCHANGE, OLK_F32, .receive = cuda.memory, .receive_count = 1, .to = -1};
    int64_t resources = simulator->live_resources();
    for (int stuck = 0; stuck < 2; stuck++) {
        olk_channel *channels[2];
        for (int i = 0; i < 2; i++) {
            olk_channel_setup setup = {.ranks = 1};
            check_done(&cuda, table->make_id(&cuda.device, setup.id));
            olk_result begun = table->open(&cuda.device, &setup, &channels[i]);
            wait_for_channel(table, channels[i], begun);
        }
        wait_for_channel(table, channels[stuck], table->start(&cuda.device, channels[stuck], &receive));
        assert_int_equal(table->start(&cuda.device, channels[!stuck], &receive), OLK_PENDING);
        table->close(&cuda.device, channels, 2, true);
        assert_int_equal(simulator->live_resources(), resources);
    }
}

/* Runs more matmuls than one launch takes. An odd step leaves most of them misaligned. */
static void long_batch(twin *side) {
    const int64_t count = 65535 + 2;
    olk_batched_matmul_args args = {
        .first = {.m = 1, .n = 3, .k = 2, .a_stride = 2, .b_stride = 3, .c_stride = 3},
        .count = count,
        .a_batch_stride = 2,
        .c_batch_stride = 3};
    args.first.a = take_floats(side, 2 * count);
    args.first.b = take_floats(side, 6);
    args.first.c = take_floats(side, 3 * count);
    RUN(side, batched_matmul, &args);
}

static void a_long_batch_takes_several_launches(void **state) {
    (void)state;
    compare_twins(long_batch, 1e-6);
}

static void stray_indexes(twin *side) {
    olk_gather_indexing indexing = {take_integers(side, 2 * 90 * 3, -40, 40), .outer = 2, .entries = 9,
                                    .count = 90, .inner = 3};
    float *input = take_floats(side, 2 * 9 * 3), *out = take_floats(side, 2 * 90 * 3);
    for (int way = 0; way < 4; way++) {
        indexing.selects_slices = way % 2;
        side->device.deterministic = way / 2 == 0;
        RUN(side, gather_backward,
            (&(olk_gather_backward_args){.d_input = input, .d_out = out, .indexing = indexing}));
        RUN(side, gather, (&(olk_gather_args){.out = out, .input = input, .indexing = indexing}));
    }
}

static void gathers_pass_over_indexes_that_the_input_lacks(void **state) {
    (void)state;
    compare_twins(stray_indexes, 1e-4);
}

static void another_version_is_refused(void **state) {
    (void)state;
    assert_null(plugin_entry()(OLK_PLUGIN_VERSION + 1));
}

int main(int count, char **words) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(work_past_the_largest_grid_is_done),
        cmocka_unit_test(masks_hold_at_the_edges_of_tiles),
        cmocka_unit_test(sums_hold_at_the_edges_of_bands_and_strips),
        cmocka_unit_test(every_logit_of_a_long_row_is_visited),
        cmocka_unit_test(a_norm_reads_its_rows_once),
        cmocka_unit_test(the_start_of_a_row_of_logits_is_read_once),
        cmocka_unit_test(cached_matmul_algorithms_are_reused_and_evicted),
        cmocka_unit_test(a_bias_with_no_epilogue_is_added_apart),
        cmocka_unit_test(a_long_batch_takes_several_launches),
        cmocka_unit_test(gathers_pass_over_indexes_that_the_input_lacks),
        cmocka_unit_test(updates_have_the_bits_of_cpu),
        cmocka_unit_test(a_failed_allocation_leaves_the_device_usable),
        cmocka_unit_test(a_busy_channel_is_abandoned_behind_a_stuck_one),
        cmocka_unit_test(another_version_is_refused),
        cmocka_unit_test_setup(the_bands_of_norm_backward_fill_the_gpu_once, reopen_as_ampere),
    };
    if (count > 1)
        cmocka_set_test_filter(words[1]);
    return cmocka_run_group_tests(tests, open_twins, close_twins);
}
