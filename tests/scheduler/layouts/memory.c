/* What each choice saves. This is measured on meta, which the matrix shows to have cpu's peak in every
 * layout. */
#include "tests/scheduler/layouts/suites.h"

#include <math.h>

static const transformer model = {false, 2000, 16, 256, 704, 8, 4, 32};

static recipe recipe_of(int64_t samples, int64_t tokens, olk_dtype dtype) {
    transformer_write_config(&model, "sized", tokens);
    return (recipe){.folder = "sized",
                    .dtype = dtype,
                    .vocabulary = model.vocabulary,
                    .samples = samples,
                    .tokens = tokens};
}

/* On the rank that needs most, over building, two steps and an evaluation. */
static double peak_of(recipe settings, const char *text) {
    layout chosen = layout_parse(text);
    double peak = 0;
    for (int rank = 0; rank < layout_ranks(chosen); rank++) {
        training_run meta = run_open(settings, chosen, layout_meta_options(chosen, rank));
        run_step(&meta, 0);
        run_step(&meta, 1);
        run_evaluate(&meta);
        peak = fmax(peak, (double)run_memory(&meta).peak);
        run_close(&meta);
    }
    return peak;
}

/* With hardly any activations a weight costs 16 bytes in f32: itself, its gradient and two moments. Each
 * stage shards more of them, but needs room for the few blocks in flight: an eighth of the model's 4
 * bytes for gradients, and as much again for weights. */
static void each_stage_of_zero_lowers_the_peak(void **state) {
    (void)state;
    const struct {
        const char *text;
        double f32_bytes, bf16_bytes, in_flight;
    } stages[] = {{"dp4 zero1", 4 + 4 + 8 / 4.0, 2 + 4 + 12 / 4.0, 0.5},
                  {"dp4 zero2", 4 + 12 / 4.0, 2 + 16 / 4.0, 1},
                  {"dp4 zero3", 16 / 4.0, 18 / 4.0, 1.5}};
    for (olk_dtype dtype = OLK_F32; dtype <= OLK_BF16; dtype++) {
        recipe settings = recipe_of(4, 2, dtype);
        double per_byte = peak_of(settings, "dp4") / (dtype == OLK_F32 ? 16 : 18);
        for (int i = 0; i < COUNT_OF(stages); i++) {
            double least = dtype == OLK_F32 ? stages[i].f32_bytes : stages[i].bf16_bytes;
            assert_near(peak_of(settings, stages[i].text) / per_byte, least, stages[i].in_flight);
        }
    }
}

/* What the tokens of a batch add to the peak. */
static double activations_of(int64_t samples, const char *text) {
    double peak = peak_of(recipe_of(samples, 512, OLK_F32), text);
    return peak - peak_of(recipe_of(samples, 1, OLK_F32), text);
}

static void recomputation_keeps_one_block_of_activations(void **state) {
    (void)state;
    assert_true(activations_of(4, "dp1 recompute") < activations_of(4, "dp1") / 4);
}

/* For each token a layer keeps its two residuals, Q, K, V, attention's output, gate and up: 2688 values. The
 * model's ends and the work in hand add up to a sixth to its 16 layers', and its SwiGLUs would
 * add a quarter. */
static void a_layer_keeps_neither_norms_nor_activations(void **state) {
    (void)state;
    assert_near(activations_of(4, "dp1") / (4 * 511 * 16 * sizeof(float)), 2688 * 1.08, 2688 * 0.08);
}

/* Four ranks shard those, and each keeps the 512 that the two norms give, gathered for the linear layers.
 * That makes 0.44. With the residuals unsharded too it would be 0.58. */
static void tp_ranks_shard_weights_and_activations(void **state) {
    (void)state;
    recipe settings = recipe_of(1, 1, OLK_F32);
    assert_near(peak_of(settings, "tp4") / peak_of(settings, "dp1"), 0.25, 0.01);
    assert_true(activations_of(4, "tp4") < 0.45 * activations_of(4, "dp1"));
}

static void stages_divide_the_weights(void **state) {
    (void)state;
    recipe settings = recipe_of(1, 1, OLK_F32);
    assert_near(peak_of(settings, "pp4") / peak_of(settings, "dp1"), 0.25, 0.03);
}

static void peak_does_not_grow_with_the_micro_batches(void **state) {
    (void)state;
    const char *layouts[] = {"pp4 micro1", "pp3 micro1 recompute", "dp2 pp2 zero2 micro1", "dp2 zero3 micro1",
                             "tp2 pp2 micro1"};
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        double peak = peak_of(recipe_of(8, 64, OLK_F32), layouts[i]);
        assert_near(peak_of(recipe_of(24, 64, OLK_F32), layouts[i]), peak, 0);
    }
    /* With no pipeline to fill, not even from one to two. */
    assert_near(peak_of(recipe_of(4, 512, OLK_F32), "dp2 zero2 micro1"),
                peak_of(recipe_of(2, 512, OLK_F32), "dp2 zero2 micro1"), 0);
}

void add_memory(void) {
    ADD_IN_LAYOUTS(each_stage_of_zero_lowers_the_peak, "", "dp1");
    ADD_IN_LAYOUTS(recomputation_keeps_one_block_of_activations, "", "dp1");
    ADD_IN_LAYOUTS(a_layer_keeps_neither_norms_nor_activations, "", "dp1");
    ADD_IN_LAYOUTS(tp_ranks_shard_weights_and_activations, "", "dp1");
    ADD_IN_LAYOUTS(stages_divide_the_weights, "", "dp1");
    ADD_IN_LAYOUTS(peak_does_not_grow_with_the_micro_batches, "", "dp1");
}
