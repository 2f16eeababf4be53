/* What the trainer says about a parallel configuration. All of this is local. */
#ifndef OLK_TRAIN_LAYOUT_ADVICE_H
#define OLK_TRAIN_LAYOUT_ADVICE_H

#include "train/run.h"

/* Refuses a layout that these ranks and this model cannot have, and lists those that they can. */
olk_status layout_check(const train_run *run, int ranks, olk_error *error);

/* The options that give a layout, as the caller spells them. */
long_text layout_as_options(olk_parallel_config parallel);

/* For a lack of memory that no plan foresaw. It names only the options that this layout has not used up. */
memory_advice layout_memory_advice(const train_run *run, const olk_job *job);

/* It names only `remedy`, which the planner has found to fit. */
memory_advice layout_planned_advice(const train_run *run, const char *remedy);

/* Whether this tensor-parallel size leaves ranks without attention heads. */
bool layout_lacks_heads(const train_run *run, int tp);

/* For each axis of the mesh, "" or why ranks are idle and what would keep them busy. */
typedef struct idleness {
    long_text along[3];
} idleness;

idleness layout_idleness(const train_run *run, olk_parallel_config parallel, int ranks);

/* How many ranks get no sample. */
int64_t layout_idle_ranks(const train_run *run, olk_parallel_config parallel, int ranks);

/* Which of the `count` blocks from `first` a pipeline stage has, numbered from 0, as in "layers 0 to 5"; or
 * "". */
long_text layout_describe_blocks(const olk_model *model, int stage, const char *noun, int first, int count);

#endif
