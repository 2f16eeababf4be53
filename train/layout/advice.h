/* What the command says about --zero, --tp, --pp and --recompute. All of these are local. */
#ifndef OLK_TOOLS_CLI_TRAIN_LAYOUT_H
#define OLK_TOOLS_CLI_TRAIN_LAYOUT_H

#include "tools/cli/train/options.h"
#include "util/values.h"

/* What to change if memory runs out. */
typedef struct memory_advice {
    long_text for_model; /* while the weights and the optimizer's state are allocated */
    long_text for_step;  /* at one row a micro-batch */
} memory_advice;

/* Refuses a layout that these ranks and this model cannot have, and lists those that they can. */
olk_status layout_check(const train_options *options, const olk_lm_info *model, int ranks, olk_error *error);

/* For a lack of memory that no plan foresaw. Names only the options that this layout has not used up. */
memory_advice layout_memory_advice(const train_options *options, const olk_job *job);

/* Names only `remedy`, which the planner has found to fit. */
memory_advice layout_planned_advice(const char *remedy);

/* How a step's work is divided. */
typedef struct parallel_shape {
    int64_t data_ranks, tp, pp;
    int64_t batch, micro_batch;
} parallel_shape;

/* For each axis of the mesh, "" or why ranks stand idle and what would keep them busy. */
typedef struct idleness {
    long_text along[3];
} idleness;

idleness layout_idleness(const parallel_shape *shape, const olk_lm_info *model);

/* The ranks that get no sequence. */
int64_t layout_idle_ranks(const parallel_shape *shape);

/* Warns of ranks that will be idle, once the micro-batch is resolved. */
void layout_warn(const train_options *options, const olk_lm_info *model, const olk_job *job);

/* A stage's part of a built model, as in "the embedding, layers 0 to 5". */
long_text layout_describe_stage(const olk_model *built, const olk_lm_info *model, int stage);

#endif
