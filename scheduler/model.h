/* A model's parameters, blocks and buckets, for the scheduler's files. */
#ifndef OLK_SCHEDULER_MODEL_H
#define OLK_SCHEDULER_MODEL_H

#include "oarlock/model.h"
#include "runtime/job.h"

struct olk_parameter {
    olk_model *model;
    char *name;
    olk_shape shape;
    olk_parameter_options options;
    int index;
    int bucket;       /* that of the first block to use it, which is the last that backward leaves */
    int64_t offset;   /* in the bucket */
    olk_value weight; /* in the model's dtype, with the gradient unless it is frozen */
    olk_value master; /* f32; a frozen parameter's is its weight */
};

/* In elements, so that a parameter is aligned in bf16 too. */
#define OLK_PARAMETER_ALIGNMENT (OLK_ALIGNMENT / 2)

/* The trainable parameters of one block, side by side, so that one collective and few kernels serve them all.
 * The padding between them stays zero. */
typedef struct olk_bucket {
    olk_parameter **parameters;
    int parameter_count;
    int64_t count;
    olk_value masters, gradients;
    olk_value rounded; /* absent in an f32 model */
} olk_bucket;

typedef struct olk_block_definition {
    olk_block_function *function;
    void *context;
    olk_parameter **parameters;
    int parameter_count;
    olk_origin origin;
} olk_block_definition;

struct olk_model {
    olk_member member;
    olk_job *job;
    olk_dtype dtype;
    olk_parameter **parameters;
    int parameter_count, parameter_capacity;
    olk_block_definition *blocks;
    int block_count, block_capacity;
    /* Once built: one for each block, and a last one for the parameters that are in none. */
    olk_bucket *buckets;
    int bucket_count;
    int buckets_sent; /* in this step; they go from the last to the first */
    int64_t last_ticket;
    bool partly_updated; /* for good: its optimizer was destroyed with an update owed */
};

#define OLK_MODEL_CALL(model, name) OLK_CALL((model) ? (model)->job : NULL, name)

bool olk_check_built(olk_call *call, const olk_model *model);

/* Lays out the buckets and allocates every parameter, as zeros. */
void olk_buckets_create(const olk_call *call, olk_model *model);
void olk_buckets_destroy(olk_model *model);

/* Starts summing over the data axis the gradients of the buckets from `first` on that have not yet gone. */
void olk_buckets_send(const olk_call *call, olk_model *model, int first);

/* Sends the rest, and orders the compute stream after all of them. */
bool olk_buckets_finish(const olk_call *call, olk_model *model);

/* Makes the gradients zero for the next step. */
void olk_buckets_reset(olk_model *model);

/* The same after an error, when an aborted collective may have written anywhere in them. */
void olk_buckets_recover(const olk_call *call, olk_member *model);

/* Draws a parameter's random weights. */
void olk_parameter_draw(const olk_call *call, const olk_parameter *parameter);

#endif
