/* Measuring the model of a run's position: its validation, and its loss on the training data. Functions that
 * return a status end in a vote, are collective, and may be called again after a recovery. */
#ifndef OLK_TOOLS_CLI_TRAIN_EVALUATION_H
#define OLK_TOOLS_CLI_TRAIN_EVALUATION_H

#include "tools/cli/common/batches.h"
#include "tools/cli/train/output.h"

bool validation_is_due(const train_plan *plan, const run_position *position);

/* How many sequences this step's validation has done, in this job and in earlier ones. */
int64_t validation_rows_done(const train_plan *plan, const run_position *position);

olk_status validation_add_batch(batch_reader *reader, olk_model *model, const train_plan *plan,
                                run_position *position);

/* Once all are done, puts the loss in the position, on the console and in the metrics. Local. */
void validation_record(train_output *output, run_position *position);

/* Whether the run is at its end, and cannot be judged without the `fit` of its scores. */
bool fit_is_due(const train_plan *plan, const run_position *position);

olk_status fit_measure(batch_reader *reader, olk_model *model, const train_plan *plan,
                       run_position *position);

/* With no validation, the fit needs the loss that the model had on the run's last batch before any step.
 * These work as the two above do. */
bool baseline_is_due(const train_plan *plan, const run_position *position);
olk_status baseline_measure(batch_reader *reader, olk_model *model, const train_plan *plan,
                            run_position *position);

#endif
