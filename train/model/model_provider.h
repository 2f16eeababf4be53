/* The seam between the trainer and a kind of model. There are two providers: Hugging Face language models
 * (language_model/language_model.c), and the caller's own model (custom_model.c). */
#ifndef OLK_TRAIN_MODEL_MODEL_PROVIDER_H
#define OLK_TRAIN_MODEL_MODEL_PROVIDER_H

#include <jansson.h>

#include "oarlock.h"
#include "util/values.h"

typedef struct train_run train_run;

/* What the rest of the trainer knows of a model. */
typedef struct model_facts {
    const char *name; /* where it comes from, for people */
    const char *family;
    int64_t parameters;
    bool random_weights;
    uint64_t fingerprint;    /* of the weights that were loaded, or 0 */
    int64_t blocks;          /* the most pipeline stages that it can have */
    long_text block_list;    /* what those are, for a message; or "" */
    int64_t kv_heads;        /* the most tensor-parallel ranks that all get work, or 0 if that is not known */
    double guessing_loss;    /* the cross-entropy of uniform predictions; NaN for the caller's own loss */
    double flops_per_token;  /* forward and backward, or NaN */
    bool exports;            /* a finished run writes a model folder */
    const char *prompt_kind; /* "text" or "chat" if the finished model can be prompted; or NULL */
    /* Some weights are the caller's own, which the trainer can load only from a checkpoint. */
    bool has_callers_weights;

    int64_t default_batch;
    int64_t default_samples; /* the run's length, or 0 for one epoch */
    double default_lr;
} model_facts;

/* Which weights a model is made with. */
typedef enum model_weights {
    WEIGHTS_TO_TRAIN,    /* loaded or drawn */
    WEIGHTS_TO_EVALUATE, /* the same, with no need for gradients */
    WEIGHTS_UNUSED       /* a checkpoint will replace them, or the planner only counts them */
} model_weights;

/* Functions are local unless they say otherwise. Those that are marked optional may be NULL. */
typedef struct model_provider {
    /* Fills run->model. It is collective in the preflight job, and one rank may fail alone. */
    olk_status (*open)(train_run *run, olk_job *preflight, olk_error *error);

    /* Returns a built model, or NULL with the job's error. Only one exists at a time. Making is collective.
     */
    olk_model *(*make)(const train_run *run, olk_job *job, const olk_model_options *options,
                       model_weights weights);
    void (*destroy)(const train_run *run, olk_model *model);
    olk_lm *(*owning_lm)(const train_run *run); /* optional: the language model that owns that model */

    /* For the summary: the model's lines, a pipeline stage's part of it, and optional warnings. */
    void (*summarise)(const train_run *run);
    long_text (*describe_stage)(const train_run *run, const olk_model *model, int stage);
    void (*warn)(const train_run *run);
    void (*warn_of_recipe)(const train_run *run);

    /* Checkpoints; all optional. `identity` returns a new object of keys for a checkpoint's state, by which
     * `check_identity` later tells that the model is still the same. */
    json_t *(*identity)(const train_run *run);
    olk_status (*check_identity)(const train_run *run, olk_checkpoint *checkpoint, const char *folder,
                                 olk_progress progress, olk_error *error);
    olk_status (*write_sidecar_files)(const train_run *run, const char *folder, olk_progress progress,
                                      olk_error *error);

    /* Privacy; both optional. The first makes all that is written from now on as private as `path`, and the
     * second takes access to `path` away accordingly. */
    void (*limit_readers)(const train_run *run, const char *path);
    olk_status (*protect)(const train_run *run, const char *path, olk_error *error);

    /* The finished model's folder. These work as their namesakes in oarlock/model_folders.h do. The optional
     * `prepare_export` comes once the data is open. `save` is collective, and returns the job's status. */
    olk_status (*prepare_export)(train_run *run, olk_error *error);
    olk_status (*check_destination)(const train_run *run, const char *folder, olk_error *error);
    bool (*has_export)(const char *folder);
    olk_status (*check_export)(const train_run *run, const char *folder, olk_error *error);
    olk_status (*save)(const train_run *run, olk_job *job, olk_model *model, const char *folder,
                       const char *kept_name);
    olk_status (*move_export)(const char *folder, const char *kept_name, olk_error *error);
} model_provider;

extern const model_provider custom_model_provider;

#endif
