/* A run's output folder. Every rank may call these, and rank 0 writes, except where it says otherwise. */
#ifndef OLK_TRAIN_OUTPUT_OUTPUT_H
#define OLK_TRAIN_OUTPUT_OUTPUT_H

#include <limits.h>
#include <sys/stat.h>

#include "runtime/fs/path.h"
#include "train/checkpoints/trainer_state.h"
#include "train/metrics/log_file.h"
#include "train/metrics/tensorboard.h"
#include "train/model/session.h"
#include "train/output/previous.h"
#include "train/run.h"

typedef struct train_output {
    const train_run *run; /* NULL if there is no folder */
    bool writes;          /* on rank 0, if there is a folder */
    bool is_complete;     /* it has the model of the run's last step, and run.json says so */
    int lock;             /* on rank 0 its descriptor, or -1 */
    bool locked;          /* by this job */
    bool prepared; /* the folder exists, and holds nothing of another run but a model that this one starts
                      from */
    previous_name previous;   /* where an earlier run's files went, or would go */
    char model[NAME_MAX + 1]; /* the subfolder that has the result, or will */
    int64_t finished_steps;   /* of the finished model that is there until then, or 0 */
    ino_t earlier_error;      /* the error.json that was there at the start, or 0 */
    json_t *hosts;            /* of each rank, once started */
    tensorboard board;
    log_file *metrics;     /* NULL unless this rank is writing them */
    int warnings_recorded; /* of this rank's olk_job_warning */
} train_output;

/* For an action that writes nothing. */
#define OUTPUT_NOWHERE ((train_output){.lock = -1})

/* Opening changes no result yet. Unlocking or closing lets another job have the folder. Local. */
train_output output_open(const train_run *run);
void output_unlock(train_output *output);
void output_close(train_output *output);

/* These succeed on every rank, or return the job's error on every rank. Collective. */

/* Keeps other jobs out of a folder that a run has used, and finishes a `restart` that a kill interrupted. */
olk_status output_claim(train_output *output, olk_job *job);
/* Sets output->is_complete if the folder has the whole model of this run's last step. */
olk_status output_check_complete(train_output *output, olk_job *job);
/* For a run with no checkpoint: tells whether it was killed after its result had replaced the model that it
 * started from (in_place_export.h), and then records that it is complete. Rank 0 gets that run's `loss`. Its
 * failure, if any, is the job's error.
 */
olk_status output_finish_in_place_export(train_output *output, olk_job *job, bool *done, double *loss);
/* Creates and locks the folder, writes run.json and opens metrics.jsonl. A new run first moves an earlier
 * one aside, and one that resumes takes the metrics and checkpoints back to that state. */
olk_status output_start(train_output *output, olk_job *job, const trainer_state *state);
/* Writes the model, and keeps any that was there. It may be called again after a recovery. */
olk_status output_save(train_output *output, const train_session *session, const trainer_state *end);
/* Records that the run is complete. */
olk_status output_finish(train_output *output, olk_job *job);

/* Where the model is, once it is saved or found complete. Only rank 0 knows. */
olk_path output_model(const train_output *output);

/* Adds a line to metrics.jsonl and the event file, and takes over the reference to `line`. The second puts
 * the lines so far on disk. If the disk fails, both warn and the lines wait. Local. */
void output_add_metrics(train_output *output, json_t *line);
void output_sync_metrics(train_output *output);

/* Adds a line for a warning that `ranks` ranks have had, the first of them `rank`. Local. */
void output_add_warning(train_output *output, int64_t step, int rank, int ranks, const char *message);

/* Writes error.json from this rank, whichever it is, even if the output was never started; or warns that it
 * cannot. Returns false if this run has one already. Local. */
bool output_fail(train_output *output, const olk_error *failure);

#endif
