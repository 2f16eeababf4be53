/* Resolving a run's config: the options that were given, with every default that depends on the model, the
 * data or the device filled in. The functions come in the order of their use, and all are local. */
#ifndef OLK_TRAIN_OPTIONS_CONFIG_H
#define OLK_TRAIN_OPTIONS_CONFIG_H

#include "train/run.h"

/* Fills in the defaults that depend only on other options. */
train_options config_from(const train_options *given);

/* Refuses options that conflict. An option that could have no effect is refused too. */
olk_status config_check(const train_run *run, olk_error *error);

/* Looks up the data sheet that the option `gpu` names, if it was given. */
olk_status config_resolve_gpu(train_run *run, olk_error *error);

/* The global batch size, once the model is open, and the data too if there is any. */
void config_resolve_batch(train_run *run);

/* The batch size, the steps and run->total_samples. */
olk_status config_resolve_length(train_run *run, olk_error *error);

/* The learning-rate schedule, once the length is known. */
olk_status config_resolve_schedule(train_run *run, olk_error *error);

/* How often to validate, and run->val_samples. */
void config_resolve_validation(train_run *run);

/* What only a job can tell: the device, dtype, threads and memory limit, and a micro-batch for them. */
void config_resolve_for_job(train_run *run, const olk_job *job);

olk_job_options config_job_options(const train_options *config);
olk_optimizer_options config_optimizer_options(const train_options *config);

/* A new object with the options that pass the filter, and the facts about the model and the data that belong
 * beside them in run.json and checkpoints; or NULL if memory has run out. */
json_t *config_to_json(const train_run *run, option_filter *is_wanted);

#endif
