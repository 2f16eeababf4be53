/* A model whose kernels are timed. Only a few of its layers are built, since the rest are the same. */
#ifndef OLK_TOOLS_CLI_BENCH_PROFILED_MODEL_H
#define OLK_TOOLS_CLI_BENCH_PROFILED_MODEL_H

#include <jansson.h>

#include "tools/cli/bench/kernel_table.h"

typedef struct profiled_model {
    const char *name;
    olk_lm_info full; /* without its strings */
    olk_lm_source *shortened;
    int64_t layers;               /* of `shortened` */
    olk_lm_source *one_layer;     /* NULL if `shortened` is the whole model */
    int64_t micro_batch, seq_len; /* of each rank's step */
} profiled_model;

/* From a Hugging Face folder, or from the text of a config.json. Close the model after a failure too. */
olk_status profiled_model_open_folder(profiled_model *model, const char *folder, int64_t layers,
                                      olk_error *error);
olk_status profiled_model_open_config(profiled_model *model, const char *config, int64_t layers,
                                      olk_error *error);
void profiled_model_close(profiled_model *model);

typedef struct step_profile {
    kernel_table table;      /* of one step of the whole model, the longest first */
    double share_in_kernels; /* of the time that the steps took */
} step_profile;

/* Trains for one step, and then times `steps`. The caller frees the table's rows, even with the job's error.
 * Collective. */
step_profile profiled_model_profile(const profiled_model *model, olk_job *job, olk_dtype dtype,
                                    int64_t steps);

#endif
