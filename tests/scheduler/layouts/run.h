/* A model in some layout, with its job, its optimizer and made-up data that no layout changes. */
#ifndef OLK_TESTS_SCHEDULER_LAYOUTS_RUN_H
#define OLK_TESTS_SCHEDULER_LAYOUTS_RUN_H

#include "tests/scheduler/layouts/layout.h"

/* Beside tokens and labels, a batch has one f32 for each token: 0, or FLT_MAX in a spiked batch's last row.
 */
#define FIELD_SPIKE 4

typedef struct recipe {
    const char *folder;                 /* a language model, */
    void (*describe)(olk_model *model); /* or else this adds the parameters and blocks */
    olk_dtype dtype;
    double dropout;
    bool sgd; /* otherwise AdamW */
    int steps;
    int64_t vocabulary, rows, tokens;
    const int32_t *ids; /* tokens and labels go round these; NULL: they are drawn */
    int id_count;
} recipe;

typedef struct trial {
    recipe plan;
    layout chosen;
    olk_job *job;
    olk_lm_source *source;
    olk_lm *lm;
    olk_model *model;
    olk_optimizer *optimizer;
    bool spiked; /* the last row's labels are all the same, too */
} trial;

/* Leaves any error with the job. */
trial trial_try(recipe plan, layout chosen, olk_job_options options);
trial trial_open(recipe plan, layout chosen, olk_job_options options);
/* In the layout under test, and on one rank. */
trial trial_open_tested(recipe plan);
trial trial_open_reference(recipe plan);
/* Returns the job's error, whose kind is OLK_OK if there was none. */
olk_error trial_abandon(trial *self);
void trial_close(trial *self);

/* Each seed gives another batch. */
olk_status trial_forward_backward(trial *self, int seed);
olk_step_info trial_step(trial *self, int seed);
/* The mean loss of a batch that no step has. */
double trial_evaluate(trial *self);
olk_memory_info trial_memory(const trial *self);

void assert_replicas_agree(trial *self);
void assert_same_everywhere(trial *self, double value);
int64_t weight_count(const olk_parameter *parameter);

#endif
