/* GPT-2 and Llama of any size: their configs, and the logits of their exports. */
#ifndef OLK_TESTS_SCHEDULER_LAYOUTS_TRANSFORMER_H
#define OLK_TESTS_SCHEDULER_LAYOUTS_TRANSFORMER_H

#include "tests/scheduler/layouts/layout.h"

typedef struct transformer {
    bool gpt2;
    int vocabulary, layers, hidden_size, intermediate_size, heads;
    int kv_heads, head_dim; /* of a Llama */
    bool biased;            /* a Llama's linear layers have biases */
    bool tied;
} transformer;

/* Makes a folder with only a config. Its random weights are large, so that every one matters. */
void transformer_write_config(const transformer *model, const char *folder, int64_t context);

/* The logits, [samples, tokens, vocabulary], that an exported folder gives for `ids`, by a forward pass that
 * shares only ops with the library's. The caller frees them with test_free. */
float *transformer_logits(const transformer *model, const char *folder, const int32_t *ids, int64_t samples,
                          int64_t tokens);

#endif
