/* Models, batches and layouts drawn from a seed. With SGD, since Adam magnifies rounding. */
#include "tests/scheduler/layouts/suites.h"

#include <stdio.h>

#define MAX_DRAWS 200

static int draw(uint64_t *random, int least, int most) {
    return least + (int)test_random_below(random, most - least + 1);
}

static int draw_divisor(uint64_t *random, int number) {
    int divisor;
    do
        divisor = draw(random, 1, number);
    while (number % divisor != 0);
    return divisor;
}

static layout draw_layout(uint64_t *random, int ranks) {
    layout chosen = {.tensor = draw_divisor(random, ranks)};
    chosen.pipeline = draw_divisor(random, ranks / chosen.tensor);
    chosen.data = ranks / (chosen.tensor * chosen.pipeline);
    chosen.zero = draw(random, 0, 3);
    chosen.micro_batch = draw(random, 0, 3);
    chosen.recompute = draw(random, 0, 1);
    return chosen;
}

/* Any size may be below the number of ranks that shard it. */
static transformer draw_model(uint64_t *random, int stages) {
    transformer model = {.gpt2 = draw(random, 0, 1)};
    model.tied = draw(random, 0, 1);
    model.biased = draw(random, 0, 1);
    model.vocabulary = draw(random, 2, draw(random, 0, 1) ? 9 : 150);
    model.intermediate_size = draw(random, 1, draw(random, 0, 1) ? 7 : 40);
    model.layers = draw(random, 1, 3) + (stages > 3 ? stages - 3 : 0);
    model.kv_heads = draw(random, 1, 5);
    model.heads = model.kv_heads * (model.gpt2 ? 1 : draw(random, 1, 3));
    model.head_dim = 2 * draw(random, 1, 4);
    /* A norm over fewer than five values has gradients that are mostly rounding. */
    model.hidden_size = model.heads * (4 / model.heads + draw(random, 1, 4));
    return model;
}

static recipe draw_recipe(uint64_t *random) {
    recipe settings = {.sgd = true, .steps = 3, .dropout = 0.1 * draw(random, 0, 2)};
    settings.samples = draw(random, 1, 9);
    settings.tokens = draw(random, 1, 11);
    return settings;
}

static void random_model_matches_one_rank(void **state) {
    baseline *expected = *state;
    const transformer *model = &expected->model;
    print_message(
        "%s%s: vocabulary %d, %d layers, hidden size %d, MLP %d, %d heads, %d KV heads, %d sequences of %d\n",
        model->tied ? "tied " : "", model->gpt2 ? "GPT-2" : "Llama", model->vocabulary, model->layers,
        model->hidden_size, model->intermediate_size, model->heads, model->kv_heads,
        (int)expected->settings.samples, (int)expected->settings.tokens);
    assert_parity(expected);
}

void add_random_models(int count) {
    static baseline drawn[MAX_DRAWS];
    static char names[MAX_DRAWS][24];
    assert_in_range(count, 0, MAX_DRAWS);
    uint64_t random = (uint64_t)launched_ranks();
    for (int i = 0; i < count; i++) {
        layout chosen = draw_layout(&random, launched_ranks());
        snprintf(names[i], sizeof names[i], "drawn_%d", i);
        drawn[i] = (baseline){.name = names[i], .model = draw_model(&random, chosen.pipeline)};
        drawn[i].settings = draw_recipe(&random);
        add_in_layout(names[i], random_model_matches_one_rank, &drawn[i], chosen);
    }
}
