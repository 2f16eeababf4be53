/* run.json: a run's config, its machine, and whether its model has been exported. */
#ifndef OLK_TRAIN_OUTPUT_RUN_FILE_H
#define OLK_TRAIN_OUTPUT_RUN_FILE_H

#include <jansson.h>
#include <limits.h>

#include "train/output/output.h"

/* A new array of each rank's host, for output->hosts; or NULL with the job's error. Collective. */
json_t *run_file_list_hosts(olk_job *job);

/* Writes it, and waits a moment for a disk that is failing. Local. */
olk_status run_file_write(const train_output *output, olk_job *job, olk_error *error);

/* What run.json says of the model. */
typedef struct exported_model {
    int64_t steps;           /* of the finished model in the folder, or 0 if there is none */
    bool is_current;         /* the run has not grown since */
    char dtype[8];           /* as `export_dtype` spells it */
    char name[NAME_MAX + 1]; /* of its folder */
} exported_model;

exported_model read_exported_model(const char *out);

#endif
