/* GPT-2 and Llama in every layout, from random weights and with dropout. */
#include "tests/scheduler/layouts/suites.h"

#include <stdlib.h>

#include "tests/models/fixtures.h"

#define LAYERS 4
#define BLOCKS (LAYERS + 2)
#define SETTINGS                                                                                             \
    { .dropout = 0.1, .steps = 3, .samples = 7, .tokens = 7 }

/* No size divides by every number of ranks, and tensor-parallel ranks come to outnumber the heads. */
static baseline models[] = {
    {"llama", {false, 101, LAYERS, 24, 43, 6, 3, 4}, SETTINGS},
    {"tied_gpt2", {true, 101, LAYERS, 20, 43, 5, .tied = true}, SETTINGS},
    {"tied_llama_with_biases", {false, 101, LAYERS, 20, 43, 4, 2, 6, .biased = true, .tied = true}, SETTINGS},
    {"gpt2", {true, 101, LAYERS, 21, 43, 3}, SETTINGS},
};

static void matches_one_rank(void **state) {
    assert_parity(*state);
}

static void add_model(int index, layout chosen) {
    baseline *model = &models[index % COUNT_OF(models)];
    add_in_layout(model->name, matches_one_rank, model, chosen);
}

/* A variant is a choice of recomputation and of micro-batches. Two ranks and three axes get all four; up to
 * four ranks get two, which differ in both; and the rest get one. */
static int count_variants(layout chosen) {
    bool all_axes = chosen.data > 1 && chosen.tensor > 1 && chosen.pipeline > 1;
    return all_axes || layout_ranks(chosen) <= 2 ? 4 : layout_ranks(chosen) <= 4 ? 2 : 1;
}

/* `rotation` moves on by one for each stage of ZeRO and by one more for each mesh, so that every stage comes
 * to meet every model and variant. */
static void add_variants(layout chosen, int rotation, bool exhaustive) {
    static const int flips[] = {0, 3, 1, 2};
    for (int i = 0; i < (exhaustive ? COUNT_OF(flips) : count_variants(chosen)); i++) {
        int variant = (rotation + rotation / 4) % 4 ^ flips[i];
        chosen.recompute = variant & 1;
        chosen.micro_batch = variant & 2 ? 1 + (chosen.data < 4 && rotation % 3 > 0) : 0;
        for (int model = 0; model < (exhaustive ? COUNT_OF(models) : 1); model++)
            add_model(model + rotation + i, chosen);
    }
}

void add_matrix(bool exhaustive) {
    int ranks = launched_ranks(), rotation = ranks;
    for (int pipeline = 1; pipeline <= BLOCKS; pipeline++) {
        for (int tensor = 1; tensor * pipeline <= ranks; tensor++) {
            if (ranks % (tensor * pipeline) != 0)
                continue;
            layout chosen = {ranks / (tensor * pipeline), tensor, pipeline};
            /* With one data-parallel rank the stages of ZeRO are all alike, so they alternate too. */
            for (int i = 0; i < (chosen.data > 1 ? 4 : 1); i++) {
                chosen.zero = chosen.data > 1 ? i : rotation % 4;
                add_variants(chosen, rotation++, exhaustive);
            }
            rotation++;
        }
    }
}

void add_matrix_sample(char **layouts, int count) {
    for (int i = 0; i < count; i++) {
        layout chosen = layout_parse(layouts[i]);
        if (layout_ranks(chosen) != launched_ranks())
            fail_msg("\"%s\" needs %d ranks", layouts[i], layout_ranks(chosen));
        add_model(i, chosen);
    }
}

static measures errors_in_bf16(baseline *expected, layout chosen, olk_job_options options) {
    recipe settings = baseline_prepare(expected);
    settings.dtype = OLK_BF16;
    training_run tested = run_open(settings, chosen, options);
    measures errors = train_and_measure(&tested, expected);
    run_close(&tested);
    return errors;
}

/* Tensor-parallel ranks round their partial sums, so two layouts differ in bf16 by as much as either does
 * from f32. What can be asked is that a layout adds little to that: its logits may be twice as far from f32's
 * as those of one rank in bf16. Under SGD that distance is about the gradient's relative error, which bounds
 * its norm's. The loss is a mean of many roundings, and may be as far off as one of them. */
static void bf16_is_as_close_to_f32_as_on_one_rank(void **state) {
    (void)state;
    static baseline expected = {.name = "for_bf16", .settings = SETTINGS};
    expected.model = models[2].model;
    expected.settings.sgd = true;
    measures alone = errors_in_bf16(&expected, ONE_RANK, reference_job_options());
    assert_true(alone.logits > F32_TOLERANCE.logits && alone.logits < 0.05);
    assert_within(errors_in_bf16(&expected, tested_layout, layout_job_options(tested_layout)),
                  (measures){0x1p-8, alone.logits, 2 * alone.logits});
}

static void assert_same_weights(const char *folder, const char *original) {
    olk_safetensors *ours = open_tensors(folder, "model.safetensors");
    olk_safetensors *theirs = open_tensors(original, "model.safetensors");
    assert_int_equal(olk_safetensors_count(ours), olk_safetensors_count(theirs));
    for (int i = 0; i < olk_safetensors_count(ours); i++) {
        olk_safetensors_entry entry = OLK_SAFETENSORS_ENTRY_INIT;
        olk_safetensors_describe(ours, i, &entry);
        int64_t count, expected_count;
        float *values = read_tensor(ours, entry.name, &count);
        float *expected = read_tensor(theirs, entry.name, &expected_count);
        assert_int_equal(count, expected_count);
        assert_memory_equal(values, expected, count * sizeof *values);
        free(values);
        free(expected);
    }
    olk_safetensors_close(ours);
    olk_safetensors_close(theirs);
}

/* GPT-2's file has transposed and fused tensors. In bf16 it is the master weights that must come back. */
static void loading_and_exporting_keep_every_bit(void **state) {
    (void)state;
    const struct {
        baseline *model;
        olk_dtype dtype;
    } trips[] = {{&models[1], OLK_F32}, {&models[0], OLK_BF16}};
    for (int i = 0; i < COUNT_OF(trips); i++) {
        baseline *model = trips[i].model;
        recipe settings = baseline_prepare(model);
        settings.folder = baseline_export(model);
        settings.dtype = trips[i].dtype;
        training_run loaded = run_open_tested(settings);
        assert_replicas_agree(&loaded);
        assert_near(run_evaluate(&loaded) / model->evaluated, 1,
                    settings.dtype == OLK_F32 ? F32_TOLERANCE.loss : 0x1p-8);
        assert_int_equal(olk_lm_save(loaded.lm, "again", OLK_F32), OLK_OK);
        if (olk_job_rank(loaded.job, OLK_AXIS_WORLD) == 0)
            assert_same_weights("again", settings.folder);
        run_close(&loaded);
    }
}

void add_precision_and_files(void) {
    ADD_IN_LAYOUTS(bf16_is_as_close_to_f32_as_on_one_rank, "dp2 zero1",
                   "dp2 tp2 zero3 micro2,dp2 zero2 micro1, dp2 zero3 recompute, tp2, pp2 micro2, dp3 zero1, "
                   "tp3 recompute,"
                   "dp2 pp2 zero1 micro1, dp2 tp2 pp2 zero3 micro1");
    ADD_IN_LAYOUTS(loading_and_exporting_keep_every_bit, "tp2",
                   "dp2 zero1, pp2, dp3 zero2, dp3 zero3, tp3, pp3, dp2 tp2 zero1, tp5, dp5 zero3,"
                   "dp3 tp2 zero3, dp2 tp2 pp2 zero3");
}
