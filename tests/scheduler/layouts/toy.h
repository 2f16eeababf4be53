/* Small models made of blocks, which name their parameters. A block's context is its model. */
#ifndef OLK_TESTS_SCHEDULER_LAYOUTS_TOY_H
#define OLK_TESTS_SCHEDULER_LAYOUTS_TOY_H

#include "tests/scheduler/layouts/run.h"

enum {
    TOY_VOCABULARY = 11,
    TOY_WIDTH = 6
};

#define REPLICATED OLK_PLACED(OLK_REPLICATED)

recipe toy_recipe(void (*describe)(olk_model *model));

void toy_add_parameter(olk_model *model, const char *name, olk_shape shape, olk_sharding sharding);
/* Spaces separate the names. Every block costs the same. */
void toy_add_block(olk_model *model, olk_block_function *function, const char *names);

/* The first block and the last of most models. Both use "table", [TOY_VOCABULARY, TOY_WIDTH], and the last
 * takes one input. */
void toy_embed(olk_block *block, void *model);
void toy_loss(olk_block *block, void *model);

/* Those two, with "table" sharded by rows, and between them a block with a replicated "gain". */
void toy_describe_plain(olk_model *model);

#endif
