/* A model in some layout, with its job, its optimizer and made-up data that no layout changes. */
#ifndef OLK_TESTS_SCHEDULER_LAYOUTS_RUN_H
#define OLK_TESTS_SCHEDULER_LAYOUTS_RUN_H

#include "tests/scheduler/layouts/layout.h"
#include "tests/support/learner.h"

/* Beside tokens and labels, a batch has one f32 for each token. It is 0, or FLT_MAX in a spiked batch's
 * last sample. */
#define FIELD_SPIKE 4

typedef struct recipe {
    const char *folder;                 /* a language model, */
    void (*describe)(olk_model *model); /* or else this adds the parameters and blocks */
    olk_dtype dtype;
    double dropout;
    bool sgd; /* otherwise AdamW */
    int steps;
    int64_t vocabulary, samples, tokens;
    const int32_t *ids; /* tokens and labels go round these; NULL: they are drawn */
    int id_count;
} recipe;

typedef struct training_run {
    recipe settings;
    layout chosen;
    olk_job *job;
    olk_lm_source *source;
    olk_lm *lm;
    olk_model *model;
    olk_optimizer *optimizer;
    bool spiked; /* the last sample's labels are all the same, too */
} training_run;

/* Leaves any error with the job. */
training_run run_try(recipe settings, layout chosen, olk_job_options options);
training_run run_open(recipe settings, layout chosen, olk_job_options options);
/* In the layout under test, and on one rank. */
training_run run_open_tested(recipe settings);
training_run run_open_reference(recipe settings);
/* Returns the job's error, whose kind is OLK_OK if there was none. */
olk_error run_abandon(training_run *self);
void run_close(training_run *self);

/* Each seed gives another batch. */
olk_status run_forward_backward(training_run *self, int seed);
olk_step_info run_step(training_run *self, int seed);
/* The mean loss of a batch that no step has. */
double run_evaluate(training_run *self);
olk_memory_info run_memory(const training_run *self);

void assert_replicas_agree(training_run *self);
void assert_same_everywhere(training_run *self, double value);

#endif
