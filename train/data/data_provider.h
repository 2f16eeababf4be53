/* The seam between the trainer and a kind of data. There are two providers: files of text or tokens
 * (language_model/token_data.c), and the caller's own batch source (custom_data.c). */
#ifndef OLK_TRAIN_DATA_DATA_PROVIDER_H
#define OLK_TRAIN_DATA_DATA_PROVIDER_H

#include <jansson.h>

#include "oarlock.h"
#include "util/values.h"

typedef struct train_run train_run;

/* Training or validation data, as an endless sequence of epochs. A position in it counts samples, so a run
 * needs to remember only one number to resume. */
typedef struct sample_source sample_source;
struct sample_source {
    int64_t samples;                      /* in one epoch */
    int64_t tokens;                       /* in one epoch, besides padding */
    uint64_t fingerprint;                 /* of the content */
    olk_field fields[OLK_MAX_FIELDS];     /* without their data */
    int64_t sample_bytes[OLK_MAX_FIELDS]; /* that `read` writes to each field's buffer */
    /* Reads at least one and at most `most` samples from a position, and sets `count` to how many. Local. */
    olk_status (*read)(const sample_source *source, int64_t position, int64_t most, void *const *buffers,
                       int64_t *count, olk_error *error);
    const void *context;
    bool shuffles; /* these two are for a `read` that shuffles by itself */
    uint64_t seed;
};

/* How many tokens so many samples have on average. */
static inline double tokens_in(const sample_source *source, int64_t samples) {
    return (double)samples * ((double)source->tokens / (double)source->samples);
}

/* Functions are local unless they say otherwise. Those that are marked optional may be NULL. */
typedef struct data_provider {
    /* Optional: adjusts the config to the run in the output folder, before the ranks compare theirs. */
    void (*recall)(train_run *run);

    /* Optional: gives run->data its fields without reading anything, which is all that the planner needs. */
    olk_status (*outline)(train_run *run, olk_error *error);

    /* Fills run->data and run->val_data, once the model is open. It is collective in the preflight job, and
     * one rank may fail alone. */
    olk_status (*open)(train_run *run, olk_job *preflight, olk_error *error);

    /* A new object of keys for run.json, or NULL if memory has run out. */
    json_t *(*settings)(const train_run *run);

    /* For the summary: the data's lines, optional warnings, and an optional first sample for a dry run. */
    void (*summarise)(const train_run *run);
    void (*warn)(const train_run *run);
    olk_status (*preview)(const train_run *run, olk_error *error);

    /* Checkpoints. The optional `identity` returns a new object of keys for a checkpoint's state, from which
     * `describe_changes` adds lines for data whose fingerprint has changed. The optional `migrate` brings a
     * state of an earlier version up to date. It is collective, and the caller raises its failure. */
    json_t *(*identity)(const train_run *run);
    void (*describe_changes)(long_text *to, const json_t *state, const char *folder, const train_run *run);
    olk_status (*migrate)(json_t *state, train_run *run, olk_job *job, olk_error *error);
} data_provider;

#endif
