/* A small classifier with its own batch source, and a callback that records what a trainer says. */
#ifndef OLK_TESTS_TRAIN_TOY_H
#define OLK_TESTS_TRAIN_TOY_H

#include "tests/support/support.h"

enum {
    TOY_FEATURES = 4,
    TOY_CLASSES = 3,
    TOY_HIDDEN = 64,
    TOY_SAMPLES = 48,
    TOY_WEIGHTS = TOY_CLASSES * TOY_HIDDEN /* in the last layer */
};

typedef struct toy {
    olk_trainer *trainer;
    olk_parameter *first, *last;

    /* What goes wrong, on the last rank alone. Zero means never. */
    int64_t stop_at_step, raise_at_step;
    olk_event_kind raise_in; /* the event of that step in which the callback fails */
    olk_status raise_as;     /* the kind of its error */
    int64_t fail_at_read;
    int64_t most_samples_at_once; /* a larger micro-batch runs out of memory */
    bool fails_once_in_backend;

    /* What is wrong on all ranks. */
    bool ignores_options; /* `make` does not configure its model */
    bool is_transposed;   /* the first weight has the wrong shape */

    olk_trainer_callback *also_call; /* for each event, with the toy as its context; or NULL */

    /* What has happened. */
    olk_job *job; /* that of the last event */
    int64_t reads, times_read[TOY_SAMPLES], first_read;
    int events[OLK_EVENT_FAILURE + 1];
    int64_t start_step;
    double first_loss;
    float weights[TOY_WEIGHTS]; /* at the end */
    char messages[16384];
} toy;

/* Gives it a trainer for 6 steps of 8 samples in `out`, with no model or data yet. */
void toy_open(toy *work, const olk_trainer_setup *setup, const char *out);

/* These give the trainer the toy's model, and its samples for training and validation. */
void toy_use_model(toy *work);
olk_batch_source toy_source(toy *work);
void toy_use_data(toy *work);

olk_trainer_info toy_result(const toy *work);

#endif
