/* Where a run stands, which a checkpoint keeps as its state, along with the settings that led there. */
#ifndef OLK_TOOLS_CLI_TRAIN_POSITION_H
#define OLK_TOOLS_CLI_TRAIN_POSITION_H

#include "tools/cli/train/scores.h"

typedef struct run_position {
    int64_t step;
    int64_t rows;           /* of the endless sequence of passes, which the steps so far have taken */
    int64_t updates;        /* steps that were not skipped */
    double loss;            /* of the last of those */
    int64_t validated_step; /* the last, or NO_STEP */
    double val_loss;
    run_scores scores;
    bool dtype_was_given;
} run_position;

/* A new run's. */
run_position position_start(const train_plan *plan, bool dtype_was_given);

/* Text that the caller frees, or NULL if memory has run out. */
char *position_to_state(const run_position *position, const train_plan *plan);

/* Reads a checkpoint's position, and fits the plan's length to it; `given` has the options as they were
 * typed. Fails with OLK_ERROR_ARGUMENT if the plan is another run's. Collective, and the caller raises a
 * failure. */
olk_status position_from_checkpoint(run_position *position, const olk_checkpoint *checkpoint,
                                    const char *folder, train_plan *plan, const train_options *given,
                                    olk_job *job, olk_error *error);

/* Fails in that way. Each of the `differences` starts with a newline and an indent. */
olk_status position_refuse(const train_plan *plan, const char *differences, olk_error *error);

/* A validation may go on, or end, after the checkpoint of its step was written. The first function leaves the
 * position's scores in that checkpoint's `folder`, and the second takes them from there, if there are any. */
olk_status position_write_scores(const run_position *position, const char *folder, olk_error *error);
olk_status position_read_scores(run_position *position, const char *folder, const train_plan *plan,
                                olk_error *error);

/* Whether `folder` is the model that the checkpoint's run started from, under any spelling. */
bool position_started_from(const olk_checkpoint *checkpoint, const char *folder);

/* A checkpoint's state and step, and what of a state tells its run from others, wherever that lies. The
 * caller releases both results, which may be NULL. */
json_t *position_state_of(const olk_checkpoint *checkpoint, int64_t *step);
json_t *position_identify_run(const json_t *state);

#endif
