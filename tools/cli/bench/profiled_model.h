/* A model whose kernels are timed. Only a few of its layers are built, since the rest are the same. */
#ifndef OLK_TOOLS_CLI_BENCH_SPECIMEN_H
#define OLK_TOOLS_CLI_BENCH_SPECIMEN_H

#include <jansson.h>

#include "tools/cli/bench/kernel_rows.h"

typedef struct specimen {
    const char *name;
    olk_lm_info whole; /* without its strings */
    olk_lm_source *cut;
    int64_t layers;           /* of `cut` */
    olk_lm_source *one_layer; /* NULL if `cut` is the whole model */
    int64_t rows, seq_len;    /* of each rank's step */
} specimen;

/* From a Hugging Face folder, or from the text of a config.json. Close the specimen after a failure too. */
olk_status specimen_open_folder(specimen *model, const char *folder, int64_t layers, olk_error *error);
olk_status specimen_open_config(specimen *model, const char *config, int64_t layers, olk_error *error);
void specimen_close(specimen *model);

typedef struct step_profile {
    kernel_table table;      /* of one step of the whole model, the longest first */
    double share_in_kernels; /* of the time that the steps took */
} step_profile;

/* Trains for one step, and then times `steps`. The caller frees the table's rows, even with the job's error.
 * Collective. */
step_profile specimen_profile(const specimen *model, olk_job *job, olk_dtype dtype, int64_t steps);

#endif
