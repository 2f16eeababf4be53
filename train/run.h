/* One action of a trainer: what was asked for, what that was resolved to, and its model and data. */
#ifndef OLK_TRAIN_RUN_H
#define OLK_TRAIN_RUN_H

#include <math.h>

#include "runtime/fs/path.h"
#include "train/data/data_provider.h"
#include "train/model/model_provider.h"
#include "train/options/options.h"
#include "train/trainer.h"
#include "util/values.h"

/* What to advise if memory runs out. */
typedef struct memory_advice {
    long_text for_model; /* while the weights and the optimizer's state are allocated */
    long_text for_step;  /* with a micro-batch of one sample */
} memory_advice;

/* model_provider.h gives this its typedef. */
struct train_run {
    olk_trainer *trainer;
    olk_error bad_options; /* why this rank, perhaps alone, cannot use its options; or OLK_OK */
    train_options given;   /* as the caller set them */
    train_options config;  /* with the defaults resolved, as far as the run has got */

    const model_provider *model_provider;
    const data_provider *data_provider;
    struct language_inputs *lm; /* private to the providers in language_model/ */
    model_facts model;
    sample_source data, val_data; /* with no samples until they are open */

    int64_t total_samples; /* over all steps; the last step takes what remains */
    int64_t val_samples;   /* in each validation */
    olk_schedule schedule;
    bool resumes;          /* the weights come from a checkpoint */
    olk_path checkpoint;   /* the one that an evaluation takes its weights from, or "" */
    olk_progress progress; /* of the job that trains, for the thread that writes a checkpoint */

    olk_hardware gpu;            /* what the option `gpu` describes, if it was given */
    bool fits;                   /* its memory, according to the planner */
    olk_planned_layout estimate; /* its peak is 0 if there is none */
    memory_advice advice;

    struct train_output *failure_output; /* where error.json goes, or NULL */
    bool has_reported_failure;           /* on this rank */
};

static inline bool run_is_rank_0(const train_run *run) {
    return run->trainer->rank == 0;
}

static inline bool run_validates(const train_run *run) {
    return run->val_data.samples > 0;
}

/* A loss of the caller's own may have any scale and sign. */
static inline bool run_has_cross_entropy(const train_run *run) {
    return !isnan(run->model.guessing_loss);
}

/* Whether a sample is a sequence of tokens. */
static inline bool run_has_sequences(const train_run *run) {
    return run->config.seq_len != UNSET;
}

/* Any other sample counts as one token. */
static inline int64_t run_sample_length(const train_run *run) {
    return run_has_sequences(run) ? run->config.seq_len : 1;
}

static inline const char *run_sample_noun(const train_run *run) {
    return run_has_sequences(run) ? "sequence" : "sample";
}

/* As in "2,048 sequences". */
static inline short_text run_format_samples(const train_run *run, int64_t count) {
    return format_counted(count, run_sample_noun(run));
}

#endif
