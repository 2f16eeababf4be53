/* The trainer: a whole training run, for any model and any source of batches.
 *
 * It chooses a layout, creates the job, steps, validates, recovers from errors, keeps checkpoints, resumes,
 * writes metrics and exports. `oarlock train` is a thin user of it. It prints nothing, and tells a callback
 * what happens. docs/guides/trainer.md is the guide.
 *
 *     olk_trainer *trainer = olk_trainer_create(NULL, NULL);
 *     olk_trainer_set(trainer, "model", "SmolLM2-135M");
 *     olk_trainer_set(trainer, "data", "chats.jsonl");
 *     olk_trainer_set_number(trainer, "lr", 1e-4);
 *     olk_trainer_set_callback(trainer, print_messages, NULL);
 *     olk_status status = olk_trainer_train(trainer);
 *     olk_trainer_destroy(trainer);
 *
 * A setter that fails makes the next action fail in the same way on every rank, so one check will do. */
#ifndef OARLOCK_TRAINER_H
#define OARLOCK_TRAINER_H

#include "oarlock/language_model.h"
#include "oarlock/plan.h"

typedef struct olk_trainer olk_trainer; /* Options, a model, data and a callback. */

/* How a trainer fits into the program. The defaults suit a library's caller. */
typedef struct olk_trainer_setup {
    size_t size;
    /* The process exists only for this run. Signals such as SIGTERM then ask for a checkpoint and a stop,
     * through handlers that stay installed, and the option max_time counts from the start of the process.
     * Otherwise several trainers may run at once, on threads that each have a communicator for create_job. */
    bool owns_process;
    bool spells_flags; /* messages name an option as a flag, --min-lr, instead of min_lr */
    /* Creates each job in place of olk_job_create. A program that already uses MPI calls olk_job_create_on
     * here. It may be NULL. */
    olk_job *(*create_job)(const olk_job_options *options, void *context, olk_error *error);
    void *context; /* passed to `create_job` */
} olk_trainer_setup;
#define OLK_TRAINER_SETUP_INIT OLK_INIT(olk_trainer_setup)

/* Returns a trainer that the caller destroys, or NULL, which every function here accepts. A NULL `setup`
 * means the defaults. Both are local. */
OLK_API olk_trainer *olk_trainer_create(const olk_trainer_setup *setup, olk_error *error);
OLK_API void olk_trainer_destroy(olk_trainer *trainer);

/* Options have the names that run.json gives them, which are the command's flags with _ for -. */

/* Sets an option from text, as on a command line, or from a number. A boolean takes "true", "false", 1 or 0.
 * Each call for "data" or "val_data" adds a file or a pattern. A NULL `value` restores the default. Local. */
OLK_API olk_status olk_trainer_set(olk_trainer *trainer, const char *name, const char *value);
OLK_API olk_status olk_trainer_set_number(olk_trainer *trainer, const char *name, double value);

/* The text that an option was last set to, or else its fixed default, or else NULL. The trainer owns it until
 * the option is set again. Local. */
OLK_API const char *olk_trainer_get(const olk_trainer *trainer, const char *name);

/* What a trainer can do, as bits. Each has the function of its name below. */
typedef enum olk_action {
    OLK_ACTION_TRAIN = 1,    /* olk_trainer_train */
    OLK_ACTION_EVALUATE = 2, /* olk_trainer_evaluate */
    OLK_ACTION_VERIFY = 4,   /* olk_trainer_verify */
    OLK_ACTION_PLAN = 8,     /* olk_trainer_plan */
    OLK_ACTION_EXPORT = 16,  /* olk_trainer_export */
    OLK_ACTION_TOKENIZE = 32 /* olk_trainer_tokenize */
} olk_action;

/* The kind of value that an option takes. */
typedef enum olk_option_type {
    OLK_OPTION_BOOLEAN = 0,  /* true or false */
    OLK_OPTION_INTEGER = 1,  /* a whole number */
    OLK_OPTION_REAL = 2,     /* any number */
    OLK_OPTION_SIZE = 3,     /* bytes, or as in 512MiB */
    OLK_OPTION_DURATION = 4, /* as in 90s, 4h or 1:30:00; as a number, seconds */
    OLK_OPTION_CHOICE = 5,   /* one of some names */
    OLK_OPTION_TEXT = 6,     /* a path or other text; "" means none */
    OLK_OPTION_FILES = 7     /* files or patterns, which add up */
} olk_option_type;

/* One row of the table of options. Its strings are static. */
typedef struct olk_option_info {
    size_t size;
    const char *name;           /* as in "min_lr" */
    const char *group;          /* a heading for help */
    const char *value_name;     /* as in "DIR"; NULL for a boolean */
    const char *help;           /* one line */
    const char *default_value;  /* NULL if there is none, or if it depends on the model, data or device */
    const char *const *choices; /* ends in NULL; NULL unless the type is OLK_OPTION_CHOICE */
    olk_option_type type;       /* of its value */
    unsigned actions;           /* the olk_action bits that use it; other actions ignore it */
} olk_option_info;
#define OLK_OPTION_INFO_INIT OLK_INIT(olk_option_info)

/* Fills a struct that was set with its initialiser, for the option with this index from 0. Past the last it
 * returns OLK_ERROR_INDEX. Local. */
OLK_API olk_status olk_trainer_option(int index, olk_option_info *info);

/* By default the model is the Hugging Face folder of the option "model", and the batches come from the files
 * of "data" and "val_data". The functions below replace either, independently. Each copies its struct, and a
 * `context` must last until the last action has returned. All are local. */

/* A model of your own. The trainer makes it several times: on meta to plan, which one rank may do alone, and
 * then in the real job. */
typedef struct olk_model_source {
    size_t size;
    const char *name;          /* a short word for run.json and reports; it must be the same to resume */
    olk_model_maker *make;     /* returns a built model of blocks, configured with the options it is given */
    olk_model_unmaker *unmake; /* NULL means olk_model_destroy */
    /* Writes the finished model into `folder`, which is empty, and takes its final name afterwards. Every
     * rank calls it, and a failure on one rank is the job's. If it is NULL, the last checkpoint is the
     * result. */
    olk_status (*save)(olk_model *model, const char *folder, void *context, olk_error *error);
    void *context;   /* passed to all three */
    olk_dtype dtype; /* that the model computes in, for the record */
} olk_model_source;
#define OLK_MODEL_SOURCE_INIT OLK_INIT(olk_model_source)

/* NULL restores the built-in model. */
OLK_API olk_status olk_trainer_set_model(olk_trainer *trainer, const olk_model_source *source);

/* Gives the built-in language model these options, such as a head with a loss of your own. The trainer's own
 * options replace all but the head and `frozen`, which trains the head alone. NULL means the defaults. */
OLK_API olk_status olk_trainer_set_lm_options(olk_trainer *trainer, const olk_lm_options *options);

/* Samples of your own, read by index. The trainer shuffles the training samples for each epoch, and asks each
 * rank only for those of its shard of a batch. */
typedef struct olk_batch_source {
    size_t size;
    int64_t samples;                  /* in one epoch */
    olk_field fields[OLK_MAX_FIELDS]; /* the dtype and shape of each field that is `present`, without data */
    /* Writes the `count` samples from index `first` to `fields`, which has a host buffer for each field that
     * is present. A sample may be asked for early or twice, and must be the same on every rank and each time.
     * A failure on one rank is the job's. */
    olk_status (*read)(int64_t first, int64_t count, void *const *fields, void *context, olk_error *error);
    void *context;        /* passed to `read` */
    uint64_t fingerprint; /* any hash of the samples, or 0; it must be the same on all ranks, and to resume */
} olk_batch_source;
#define OLK_BATCH_SOURCE_INIT OLK_INIT(olk_batch_source)

/* A source for validation needs one for training too. NULL restores the files of the options. */
OLK_API olk_status olk_trainer_set_data(olk_trainer *trainer, const olk_batch_source *source);
OLK_API olk_status olk_trainer_set_val_data(olk_trainer *trainer, const olk_batch_source *source);

/* What a callback is told. Events from START to END come on every rank in the same order, so a callback may
 * make collective calls in them. */
typedef enum olk_event_kind {
    OLK_EVENT_MESSAGE = 0,    /* a line for people, on the one rank that should print it */
    OLK_EVENT_START = 1,      /* the model is ready; `step` is 0, or that of the checkpoint that was loaded */
    OLK_EVENT_STEP = 2,       /* a step has updated the weights */
    OLK_EVENT_SKIP = 3,       /* a step was skipped, as it was not finite or had no targets */
    OLK_EVENT_VALIDATION = 4, /* a validation has ended */
    OLK_EVENT_CHECKPOINT = 5, /* the checkpoint of `step` is on disk */
    OLK_EVENT_RECOVERY = 6,   /* the job has recovered from `error`, and tries again */
    OLK_EVENT_END = 7,        /* the work has finished or stopped, and the model is about to be destroyed */
    OLK_EVENT_FAILURE = 8     /* the action is failing with `error`; no collective call is possible */
} olk_event_kind;

/* What kind of line a message is. */
typedef enum olk_level {
    OLK_LEVEL_INFO = 0,    /* the summary at the start, and progress */
    OLK_LEVEL_NOTE = 1,    /* something that the user may not expect */
    OLK_LEVEL_WARNING = 2, /* something that may be wrong */
    OLK_LEVEL_ERROR = 3,   /* why the action fails */
    OLK_LEVEL_RESULT = 4   /* what the action found or made */
} olk_level;

/* All of it is valid only during the callback. Members that do not apply are zero. */
typedef struct olk_event {
    size_t size;
    olk_event_kind kind;      /* what has happened */
    olk_trainer *trainer;     /* for olk_trainer_stop and olk_trainer_raise */
    int rank;                 /* this rank */
    olk_job *job;             /* from START to END */
    olk_model *model;         /* from START to END */
    olk_optimizer *optimizer; /* from START to END, unless the action only evaluates */
    int64_t step;             /* the step that it is about */
    int64_t steps;            /* in the whole run */
    double loss;              /* of a STEP or a VALIDATION; at the END, that of the last step */
    double grad_norm;         /* of a STEP, before clipping */
    double lr;                /* of a STEP */
    double tokens_per_s;      /* of a STEP; samples a second, unless they are sequences of tokens */
    const char *path;         /* of a CHECKPOINT; or of the best checkpoint, if a MESSAGE names it */
    const olk_error *error;   /* of a RECOVERY or a FAILURE */
    olk_level level;          /* of a MESSAGE */
    const char *text;         /* of a MESSAGE, with no last newline; olk_escape_text makes it safe to print */
    olk_lm *lm;               /* from START to END, unless the model is your own; it owns `model` */
} olk_event;

/* It is called on the thread of the action. It may freeze parameters, and add optimizer groups at START; it
 * does both again when a run resumes. The trainer sets the rate before each step, in place of any that the
 * callback has set. A setter or an action of the same trainer, called from here, fails the action. */
typedef void olk_trainer_callback(const olk_event *event, void *context);

/* A NULL callback means none. Local. */
OLK_API olk_status olk_trainer_set_callback(olk_trainer *trainer, olk_trainer_callback *callback,
                                            void *context);

/* Asks the current or next olk_trainer_train to finish its step, save a checkpoint and return, on all ranks.
 * Any one rank may call it, from any thread or a signal handler. Local. */
OLK_API void olk_trainer_stop(olk_trainer *trainer);

/* Makes the next action fail with `error` on every rank; or, from a callback, the current one, at its next
 * event that has a job, if one is still to come. No kind of error is retried. Any one rank may call it, and
 * the first error stays. Returns its kind. Local. */
OLK_API olk_status olk_trainer_raise(olk_trainer *trainer, const olk_error *error);

/* Each action does what the subcommand of its name does. A trainer may run any number of them, one at a time.
 * After a fatal error every action and setter fails, and the caller should exit. */

/* Trains, or continues the run in the folder of the option "out". A run that stops early with a checkpoint
 * returns OLK_OK too, and so does one that was complete already, which has no events from START to END. With
 * "out" set to "", nothing is written. Collective. */
OLK_API olk_status olk_trainer_train(olk_trainer *trainer);

/* Measures the mean loss over all of the training data, with the weights of the option "model". A model of
 * your own, or a head with parameters, takes those of "checkpoint", or else of the newest checkpoint in
 * "out", and is refused if there is none. Collective. */
OLK_API olk_status olk_trainer_evaluate(olk_trainer *trainer);

/* Takes a few steps in the layout and on one rank, and fails with OLK_ERROR_MISMATCH if they differ by more
 * than rounding. Collective. */
OLK_API olk_status olk_trainer_verify(olk_trainer *trainer);

/* Finds the layouts that fit the option "ranks", the fastest first. There may be none. Local. */
OLK_API olk_status olk_trainer_plan(olk_trainer *trainer);

/* Writes a Hugging Face folder, "out", from the "checkpoint" of a language model. Local. */
OLK_API olk_status olk_trainer_export(olk_trainer *trainer);

/* Writes the token ids of the text file "data" to the .npy file "out". Collective. */
OLK_API olk_status olk_trainer_tokenize(olk_trainer *trainer);

/* How an action ended, which is the same on every rank. */
typedef enum olk_run_outcome {
    OLK_RUN_FINISHED = 0, /* it did all of its work */
    OLK_RUN_STOPPED = 1,  /* training stopped early, and goes on if it is started again */
    OLK_RUN_REFUSED = 2,  /* the options or the input are wrong, and no result has changed */
    OLK_RUN_FAILED = 3    /* the job failed, or its result is bad */
} olk_run_outcome;

/* What the last action came to. */
typedef struct olk_trainer_info {
    size_t size;
    olk_run_outcome outcome; /* how it ended */
    int64_t step;            /* the steps that the run, or the checkpoint that was read, has done */
    double loss;             /* of the last step, or what olk_trainer_evaluate measured; or NaN */
    double val_loss;         /* of the last validation; or NaN */
    /* The details as a JSON object, or NULL. Only rank 0 is sure to have them, and the trainer owns them
     * until its next action. */
    const char *json;
} olk_trainer_info;
#define OLK_TRAINER_INFO_INIT OLK_INIT(olk_trainer_info)

/* Fills a struct that was set with its initialiser. Local. */
OLK_API olk_status olk_trainer_describe(const olk_trainer *trainer, olk_trainer_info *info);

/* The error that waits for the next action, or else that of the last action, or NULL. The trainer owns it.
 * Local. */
OLK_API const olk_error *olk_trainer_error(const olk_trainer *trainer);

#endif
