/* Training a language model in a layout gives what it gives on one rank, by three measures: each step's loss,
 * each step's gradient norm, and the logits of the exported model. */
#ifndef OLK_TESTS_SCHEDULER_LAYOUTS_PARITY_H
#define OLK_TESTS_SCHEDULER_LAYOUTS_PARITY_H

#include "tests/scheduler/layouts/run.h"
#include "tests/scheduler/layouts/transformer.h"

#define MAX_STEPS 20

/* Relative errors. That of the logits is their distance from the reference's, over how far training moved
 * those. */
typedef struct measures {
    double loss, grad_norm, logits;
} measures;

#define F32_TOLERANCE ((measures){3e-5, 2e-4, 1e-3})

/* What one rank made of a model in f32. Its files are in the working directory, under `name`. */
typedef struct baseline {
    const char *name;
    transformer model;
    recipe settings; /* needs no folder or vocabulary */

    olk_step_info steps[MAX_STEPS]; /* zeros until it has been trained */
    double evaluated;
} baseline;

/* Trains the reference, unless that was done, and returns the whole recipe. */
recipe baseline_prepare(baseline *self);
/* The reference's trained model. The name lasts until the next call. */
const char *baseline_export(const baseline *self);

/* Takes the recipe's steps, evaluates and exports. Only rank 0 gets the error of the logits. On the way,
 * fails unless all ranks are told the same, replicas agree, and a step after the second allocates nothing. */
measures train_and_measure(training_run *tested, const baseline *expected);
void assert_within(measures errors, measures tolerance);

/* All of that, in f32 and in the layout under test. On cpu, meta must have predicted each rank's memory. */
void assert_parity(baseline *expected);

#endif
