/* A model as the scheduler sees it: its parameters, the blocks that use them, and the buckets
 * that hold them. */
#ifndef OLK_SCHEDULER_MODEL_MODEL_H
#define OLK_SCHEDULER_MODEL_MODEL_H

#include "scheduler/zero/buckets.h"

struct olk_parameter {
    olk_model *model;
    char *name;
    olk_shape shape; /* global */
    olk_parameter_options options;
    int index;
    olk_axis_placement placement; /* on the tensor-parallel axis */
    olk_shape local_shape;        /* of this tensor-parallel rank's shard */
    int block_count;              /* of the blocks that list it */

    /* Once the model is built. */
    olk_bucket *bucket;
    int64_t offset;   /* in the bucket */
    olk_value weight; /* what ops read: a view of the bucket's weights, with a gradient unless it is frozen */
    bool used;        /* this rank has added to its gradient in this step */
};

typedef struct olk_block_definition {
    olk_block_function *function;
    void *context;
    olk_parameter **parameters;
    int parameter_count;
    double cost;
    olk_origin origin;
    /* Once the model is built. */
    int stage;
    olk_bucket **buckets;
    int bucket_count, bucket_capacity;
} olk_block_definition;

struct olk_model {
    olk_member member;
    olk_job *job;
    olk_dtype dtype;
    olk_model_options options;
    olk_parameter **parameters;
    int parameter_count, parameter_capacity;
    olk_parameter **by_name;
    size_t name_slots;
    olk_block_definition *blocks;
    int block_count, block_capacity;

    /* Once it is built. Every rank lists all buckets, in the order of the blocks. */
    olk_bucket *buckets;
    int bucket_count;
    int first_block, last_block; /* of this pipeline stage */

    /* The step that is under way. */
    const olk_block_definition *reducing_block; /* the latest whose reductions were started, or NULL */
    bool gradients_reduced;                     /* over all ranks, so the optimizer's step comes next */
    int64_t last_ticket;                        /* of its latest collective; they end in order */

    bool has_own_loop;   /* the caller may be holding a tensor from olk_parameter_tensor */
    bool partly_updated; /* for good: its optimizer was destroyed in the middle of an update */
    const struct olk_optimizer *optimizer; /* its newest, or NULL */

    /* The steps since the ranks last compared all their replicas, and the targets that they have trained on
     * since they last compared the weights. */
    int64_t unchecked_steps;
    double unchecked_targets;
};

#define OLK_MODEL_CALL(model, name) OLK_CALL((model) ? (model)->job : NULL, name)

/* Fails unless the model has been built and can be used. */
bool olk_check_built(olk_call *call, const olk_model *model);

bool olk_block_lists(const olk_block_definition *block, const olk_parameter *parameter);

/* For olk_model_find_parameter: makes room for one more parameter, and then adds it. */
bool olk_names_make_room(const olk_call *call, olk_model *model);
void olk_names_add(olk_parameter *parameter);

/* Assigns each block to a pipeline stage. Collective. */
bool olk_partition_stages(const olk_call *call, olk_model *model);

/* Fills a parameter with its random initial weights. */
void olk_parameter_init_random(const olk_call *call, const olk_parameter *parameter);

#endif
