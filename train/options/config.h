/* A run's plan: its options with every default resolved, and the inputs that they name. */
#ifndef OLK_TOOLS_CLI_TRAIN_PLAN_H
#define OLK_TOOLS_CLI_TRAIN_PLAN_H

#include "tools/cli/command.h"
#include "tools/cli/data/file_search.h"
#include "tools/cli/data/reading.h"
#include "tools/cli/train/layout.h"

typedef struct train_plan {
    train_options options;
    int64_t trial_steps; /* 0, or the most steps of a trial: a miniature of the run that writes nothing */
    bool evaluates;      /* the plan is one pass that only measures the loss, and writes nothing */
    olk_lm_source *source;
    olk_lm_info model;
    text_format text;
    file_search data_search, val_search; /* how the options' files were found */
    bool is_migrated;                    /* the run began under a version that read less: see migration.h */
    bool keeps_old_data; /* and it reads as that did, since a new run would refuse its files */
    olk_dataset *data;
    olk_dataset *val_data; /* NULL without --val-data */
    int64_t total_rows;    /* over all steps; the last step takes what remains */
    int64_t val_rows;      /* in each validation */
    olk_schedule schedule;
    bool resumes;     /* the weights come from a checkpoint */
    olk_hardware gpu; /* what --gpu describes, if that was given */
    bool fits;        /* its memory, by the planner */
    memory_advice advice;
    olk_planned_layout estimate; /* its peak is 0 if there is none */
} train_plan;

/* Opens and checks the inputs that plan->options names, and resolves all that does not depend on the device.
 * The ranks of the start-up meeting share the work. One may fail alone, and must then tell the meeting, with
 * startup_agree. Collective. */
olk_status plan_open(train_plan *plan, olk_job *meeting, olk_error *error);

/* Opens and resolves only what the planner needs for a job of `ranks`, in a `job` of this process alone.
 * `total_rows` stays 0 unless --steps or --data gives the run a length. */
olk_status plan_open_model(train_plan *plan, olk_job *job, int ranks, olk_error *error);

/* Whether it is a run that --out applies to. */
bool plan_has_out(const train_plan *plan);

/* How many tokens `rows` rows of the data have on average, besides padding. */
double plan_tokens_in(const olk_dataset *data, int64_t rows);

/* Resolves the rest: device, dtype, micro-batch, threads, memory limit and advice. Local. */
void plan_fit_to_job(train_plan *plan, const olk_job *job);

/* Frees the inputs and the options, of a plan that failed to open too. */
void plan_close(train_plan *plan);

/* A new object of what must be the same on all ranks, or NULL if memory has run out. */
json_t *plan_to_json(const train_plan *plan);

#endif
