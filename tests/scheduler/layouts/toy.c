#include "tests/scheduler/layouts/toy.h"

#include <stdio.h>
#include <string.h>

recipe toy_recipe(void (*describe)(olk_model *model)) {
    return (recipe){.describe = describe,
                    .sgd = true,
                    .steps = 3,
                    .vocabulary = TOY_VOCABULARY,
                    .samples = 5,
                    .tokens = 5};
}

void toy_add_parameter(olk_model *model, const char *name, olk_shape shape, olk_sharding sharding) {
    olk_parameter_options options = OLK_PARAMETER_OPTIONS_INIT;
    options.deviation = 0.5;
    options.sharding = sharding;
    olk_model_add_parameter(model, name, shape, &options);
}

void toy_add_block(olk_model *model, olk_block_function *function, const char *names) {
    olk_parameter *parameters[8];
    int count = 0;
    char words[128];
    snprintf(words, sizeof words, "%s", names);
    for (char *rest, *name = strtok_r(words, " ", &rest); name; name = strtok_r(NULL, " ", &rest)) {
        assert_in_range(count, 0, COUNT_OF(parameters) - 1);
        parameters[count++] = olk_model_find_parameter(model, name);
    }
    olk_model_add_block(model, function, model, parameters, count);
    olk_model_set_block_cost(model, 1);
}

void toy_embed(olk_block *block, void *model) {
    olk_block_return(
        block, olk_embedding(block_weight(block, model, "table"), olk_block_field(block, OLK_FIELD_TOKENS)));
}

void toy_loss(olk_block *block, void *model) {
    olk_block_return(block,
                     olk_linear_cross_entropy(olk_block_input(block, 0), block_weight(block, model, "table"),
                                              olk_block_field(block, OLK_FIELD_LABELS)));
}

static void normalise(olk_block *block, void *model) {
    olk_block_return(block,
                     olk_rms_norm(olk_block_input(block, 0), block_weight(block, model, "gain"), 1e-5));
}

void toy_describe_plain(olk_model *model) {
    toy_add_parameter(model, "table", OLK_SHAPE(TOY_VOCABULARY, TOY_WIDTH), OLK_CUT(0));
    toy_add_parameter(model, "gain", OLK_SHAPE(TOY_WIDTH), REPLICATED);
    toy_add_block(model, toy_embed, "table");
    toy_add_block(model, normalise, "gain");
    toy_add_block(model, toy_loss, "table");
}
