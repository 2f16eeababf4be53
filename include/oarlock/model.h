/* Models: named parameters, and an ordered list of blocks that use them.
 *
 * Every rank describes the same model, then builds it. Errors are the job's: a function that fails returns
 * NULL or the job's status, and the others accept that NULL, so one check after olk_model_build will do. */
#ifndef OARLOCK_MODEL_H
#define OARLOCK_MODEL_H

#include "oarlock/sharding.h"

typedef struct olk_model olk_model;         /* Parameters and blocks. */
typedef struct olk_parameter olk_parameter; /* One of a model's arrays of weights. */
typedef struct olk_block olk_block;         /* A block while its function runs. */

/* An empty model that computes in `dtype`, f32 or bf16; master weights and gradients are f32. The caller
 * destroys it, before the job, and that frees its parameters and blocks. NULL may be destroyed. Local. */
#define olk_model_create(...) olk_model_create_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_model *olk_model_create_at(OLK_SITE, olk_job *job, olk_dtype dtype);
OLK_API void olk_model_destroy(olk_model *model);

/* How a model trades memory for time. With the job's mesh and the micro-batch size, these make up its layout
 * (parallel configuration): see docs/guides/parallelism.md. */
typedef struct olk_model_options {
    size_t size;
    int zero;       /* the ZeRO stage: 1 shards the optimizer state, 2 the gradients too, 3 the weights too */
    bool recompute; /* activation checkpointing: keep only a block's inputs, and rerun it in backward */
} olk_model_options;
#define OLK_MODEL_OPTIONS_INIT OLK_INIT(olk_model_options)

/* Sets the options, the same on every rank, before the model is built. NULL means the defaults. Local. */
#define olk_model_configure(...) olk_model_configure_at(OLK_HERE, __VA_ARGS__)
OLK_API void olk_model_configure_at(OLK_SITE, olk_model *model, const olk_model_options *options);

/* For olk_model_add_parameter. */
typedef struct olk_parameter_options {
    size_t size;
    double mean;      /* random weights are normal, and depend only on the seed, the name and the index */
    double deviation; /* their standard deviation */
    bool frozen;      /* no gradient, master copy or optimizer state */
    olk_sharding sharding; /* over the tensor-parallel ranks: replicated or sharded */
} olk_parameter_options;
#define OLK_PARAMETER_OPTIONS_INIT OLK_INIT(olk_parameter_options)

/* Adds a parameter, which the model owns, under a name that no other has. NULL options mean zeros. Local. */
#define olk_model_add_parameter(...) olk_model_add_parameter_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_parameter *olk_model_add_parameter_at(OLK_SITE, olk_model *model, const char *name,
                                                  olk_shape shape, const olk_parameter_options *options);

/* A block's forward pass, run in a scope of its own. It gives its results to olk_block_return; the last block
 * gives a loss, unless olk_forward runs it. It must have no side effects, except under olk_forward and
 * olk_evaluate, which run it once for each micro-batch. Data-parallel ranks may take different branches
 * inside it, but tensor-parallel ranks must all take the same. */
typedef void olk_block_function(olk_block *block, void *context);

/* Appends a block that may use these parameters; NULL entries are skipped, and a parameter may be in several
 * blocks. `context` stays the caller's and must last as long as the model is run. Local. */
#define olk_model_add_block(...) olk_model_add_block_at(OLK_HERE, __VA_ARGS__)
OLK_API void olk_model_add_block_at(OLK_SITE, olk_model *model, olk_block_function *function, void *context,
                                    olk_parameter *const *parameters, int count);

/* Sets the work in the block that was added last, in any unit. Pipeline stages take consecutive blocks,
 * divided so that the costliest stage has the least work possible. The default is the number of the block's
 * weights, which overstates an embedding lookup. Local. */
#define olk_model_set_block_cost(...) olk_model_set_block_cost_at(OLK_HERE, __VA_ARGS__)
OLK_API void olk_model_set_block_cost_at(OLK_SITE, olk_model *model, double cost);

/* What olk_model_build fills the parameters with. */
typedef enum olk_weights {
    OLK_WEIGHTS_RANDOM = 0, /* as each parameter's options say */
    OLK_WEIGHTS_ZERO = 1    /* for olk_parameter_write to fill */
} olk_weights;

/* Allocates and fills this rank's shard of the weights. Each pipeline stage needs a block. Nothing can be
 * added afterwards. It succeeds on every rank or on none, and may be tried again after olk_recover.
 * Collective. */
#define olk_model_build(...) olk_model_build_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_model_build_at(OLK_SITE, olk_model *model, olk_weights weights);

/* The pipeline stage of a built model's block, both from 0; -1 if there is no such block. Local. */
OLK_API int olk_model_block_stage(const olk_model *model, int block);

/* Checks that all replicas of each weight, of its master weight and of its optimizer state have the same
 * bits, over data-parallel ranks, tensor-parallel ranks and the pipeline stages that share it. If not, the
 * job's error is OLK_ERROR_MISMATCH, and names the parameter and the ranks. Saving makes this check itself,
 * and olk_optimizer_step does from time to time. Returns OLK_OK on every rank or on none. Collective. */
#define olk_model_check_replicas(...) olk_model_check_replicas_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_model_check_replicas_at(OLK_SITE, olk_model *model);

/* Parameters in the order added, or by name; NULL if there is no such one. The model owns all. Local. */
OLK_API int olk_model_parameter_count(const olk_model *model);
OLK_API olk_parameter *olk_model_parameter(const olk_model *model, int index);
OLK_API olk_parameter *olk_model_find_parameter(const olk_model *model, const char *name);
OLK_API const char *olk_parameter_name(const olk_parameter *parameter);
OLK_API olk_shape olk_parameter_shape(const olk_parameter *parameter);

/* Set or get `count` master weights from row-major index `first` of the global parameter, however it is
 * sharded, so that a large one can travel in slices. Writing drops the tape. Collective: every rank writes
 * the same values, and gets the same. A rank may leave out a write of which it holds nothing. */
#define olk_parameter_write(...) olk_parameter_write_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_parameter_write_at(OLK_SITE, olk_parameter *parameter, int64_t first, int64_t count,
                                          const float *values);
#define olk_parameter_read(...) olk_parameter_read_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_parameter_read_at(OLK_SITE, olk_parameter *parameter, int64_t first, int64_t count,
                                         float *values);

/* Gets the same weights on rank `root` of the world alone; the other ranks' `values` is unused, and may be
 * NULL. Each weight travels at most once, from a rank that has it. Collective. */
#define olk_parameter_gather(...) olk_parameter_gather_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_parameter_gather_at(OLK_SITE, olk_parameter *parameter, int64_t first, int64_t count,
                                           float *values, int root);

/* Freezes or unfreezes a built model's parameter, outside any block and even while the job has an error. Ops
 * take a frozen one as a constant, even through a tensor got earlier, and steps leave it and its optimizer
 * state alone. The memory for its gradient and that state is kept. A parameter that was added as frozen has
 * no such memory, and cannot be unfrozen. Every rank must set the same. Local. */
#define olk_parameter_set_frozen(...) olk_parameter_set_frozen_at(OLK_HERE, __VA_ARGS__)
OLK_API void olk_parameter_set_frozen_at(OLK_SITE, olk_parameter *parameter, bool frozen);

/* Whether this rank holds any of those weights. Local. */
OLK_API bool olk_parameter_holds(const olk_parameter *parameter, int64_t first, int64_t count);

/* Gets the gradient of the step's loss sum so far, not yet divided by the count: the local gradient after
 * olk_backward, and the sum over data-parallel ranks after olk_forward_backward. Collective. */
#define olk_parameter_read_gradient(...) olk_parameter_read_gradient_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_parameter_read_gradient_at(OLK_SITE, olk_parameter *parameter, int64_t first,
                                                  int64_t count, float *values);

/* The parameter as a tensor of the innermost open scope, for loops that use no blocks. Pipelines and
 * ZeRO 2 and 3 need blocks, and refuse this. Local. */
#define olk_parameter_tensor(...) olk_parameter_tensor_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_parameter_tensor_at(OLK_SITE, olk_parameter *parameter);

/* A batch has up to OLK_MAX_FIELDS arrays, each with one entry for each sample. Language models use these
 * four, in which an entry is [sequence length]; other models give the field numbers any meaning. */
#define OLK_MAX_FIELDS 8
enum {
    OLK_FIELD_TOKENS = 0,    /* the ids to read */
    OLK_FIELD_LABELS = 1,    /* the ids to predict */
    OLK_FIELD_POSITIONS = 2, /* optional: each token's position; 0, 1, 2... by default */
    OLK_FIELD_DOCUMENTS = 3  /* optional: in a packed sequence, the document that each token belongs to */
};

/* One array of a batch. */
typedef struct olk_field {
    const void *data; /* this rank's samples, those of olk_job_share, in host memory; NULL if it has none */
    olk_dtype dtype;  /* of the elements */
    olk_shape row_shape; /* of one sample's entry; zeroed for a single number */
    bool present;        /* false for a field that the batch leaves out */
} olk_field;

/* The samples of one step. The names of the API call a sample, or a language model's sequence, a row. */
typedef struct olk_batch {
    size_t size;
    int64_t rows;                     /* the global batch size; it need not divide evenly among the ranks */
    int64_t micro_rows;               /* the micro-batch size; 0 means all of a rank's share at once */
    olk_field fields[OLK_MAX_FIELDS]; /* which blocks get from olk_block_field */
} olk_batch;
#define OLK_BATCH_INIT OLK_INIT(olk_batch)

/* For use inside a block's function. All are local, and their tensors are valid during the call. */

/* One of the block's parameters; NULL for NULL, so that an optional bias needs no branch. */
#define olk_block_parameter(...) olk_block_parameter_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_block_parameter_at(OLK_SITE, olk_block *block, olk_parameter *parameter);
/* The micro-batch's part of a field, [samples, ...row_shape], perhaps with no samples; NULL if the field is
 * not present. */
OLK_API olk_tensor *olk_block_field(olk_block *block, int field);
/* What the block before gave to its `index`-th olk_block_return. */
#define olk_block_input(...) olk_block_input_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_tensor *olk_block_input_at(OLK_SITE, olk_block *block, int index);
/* Adds a result, up to OLK_MAX_BLOCK_OUTPUTS. */
#define OLK_MAX_BLOCK_OUTPUTS 8
#define olk_block_return(...) olk_block_return_at(OLK_HERE, __VA_ARGS__)
OLK_API void olk_block_return_at(OLK_SITE, olk_block *block, olk_tensor *output);
/* The index, in the global batch, of the micro-batch's first sample. */
OLK_API int64_t olk_block_first_row(const olk_block *block);
/* The `block_argument` of the olk_forward call that is running the block, such as a KV cache or a choice of
 * output head. It is NULL under olk_forward_backward and olk_evaluate. */
OLK_API void *olk_block_argument(const olk_block *block);

/* Running a batch through the blocks. */

/* Runs one step's batch forward and backward, accumulating gradients over its micro-batches, through the
 * pipeline if there is one. Ranks that differ only along the tensor or pipeline axis give the same samples.
 * Each block's gradients are reduced while earlier blocks are still in backward. olk_optimizer_step comes
 * next. Collective. */
#define olk_forward_backward(...) olk_forward_backward_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_forward_backward_at(OLK_SITE, olk_model *model, const olk_batch *batch);

/* Runs a batch forward only, in any layout, without gradients or dropout. The last block may return any
 * tensors, or none. On the last pipeline stage, `receive` (unless it is NULL) is then called with `context`
 * for each micro-batch in order, as one more block with no parameters: olk_block_input gives it the last
 * block's results, and it reads or keeps those that it wants. `block_argument` is for olk_block_argument; the
 * author of the blocks says what it points to, and it is NULL for olk_lm_model. Both pointers stay the
 * caller's. The call waits for the device, and succeeds on every rank or on none. Collective. */
#define olk_forward(...) olk_forward_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_forward_at(OLK_SITE, olk_model *model, const olk_batch *batch, void *block_argument,
                                  olk_block_function *receive, void *context);

/* Runs a batch forward only, without dropout, and gives the loss's sum and count over all ranks. It succeeds
 * on every rank or on none. Collective. */
#define olk_evaluate(...) olk_evaluate_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_evaluate_at(OLK_SITE, olk_model *model, const olk_batch *batch, double *sum,
                                   double *count);

#endif
