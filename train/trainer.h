/* What an olk_trainer holds between actions. An action copies what it needs into a train_run (run.h). */
#ifndef OLK_TRAIN_TRAINER_H
#define OLK_TRAIN_TRAINER_H

#include <jansson.h>
#include <stdatomic.h>

#include "train/options/options.h"
#include "util/values.h"

struct olk_trainer {
    olk_trainer_setup setup;
    given_options options;
    olk_model_source model;          /* `make` is NULL for the built-in language model */
    short_text model_name;           /* which `model` points to */
    olk_lm_options lm_options;       /* for the built-in one */
    olk_batch_source data, val_data; /* `read` is NULL for the files of the options */
    olk_trainer_callback *callback;
    void *callback_context;

    olk_error raised; /* by a setter or olk_trainer_raise, and not yet shared with the other ranks */
    atomic_int stop_requests;

    /* The action in progress. */
    bool is_running;
    int rank, ranks;
    double started; /* on the clock of clock_seconds */
    /* These two are not on the stack, since after a fatal error the thread that writes a checkpoint may still
     * read them when the action has returned. */
    struct train_run *run;
    struct language_inputs *language;

    /* What the last action came to. */
    olk_error error;
    olk_trainer_info result;
};

/* Keeps the details for olk_trainer_describe, and takes over the reference to `details`. Fails if that is
 * NULL, which stands for a lack of memory. */
olk_status trainer_keep_details(olk_trainer *trainer, json_t *details, olk_error *error);

#endif
