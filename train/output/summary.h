/* The summary that a run gives before its first step, as messages. All of this is local. */
#ifndef OLK_TRAIN_OUTPUT_SUMMARY_H
#define OLK_TRAIN_OUTPUT_SUMMARY_H

#include "train/events.h"
#include "train/model/session.h"
#include "train/run.h"

#define SUMMARY_LINE(heading, format, ...) log_info("  %-11s" format, heading, __VA_ARGS__)

/* The version, the model and the data. */
void summary_log_inputs(const train_run *run);

/* Those, and the batch size, the length, the optimizer and the schedule. */
void summary_log_recipe(const train_run *run);

/* The machine, the layout, the memory, and warnings about the inputs. A dry run's session has no model. */
void summary_log_job(const train_session *session);

/* Those, and how the run saves, and warnings about the recipe and the layout. */
void summary_log_training_job(const train_session *session);

/* All of a training run's summary, and its first sample. */
olk_status summary_log_dry_run(const train_run *run, olk_job *job, olk_error *error);

/* For a data provider, after its own lines about the validation data. */
void summary_log_validation_schedule(const train_run *run);

#endif
