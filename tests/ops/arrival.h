/* Runs an op forward and backward, with its operands arriving in one of many ways: dense or strided, as
 * parameters or as other ops' results, replicated or sharded. */
#ifndef OLK_TESTS_OPS_ARRIVAL_H
#define OLK_TESTS_OPS_ARRIVAL_H

#include "tests/ops/op_case.h"

/* How an operand is stored. Each kind but DENSE makes it a strided view of another tensor. An array with too
 * few dimensions for its kind is stored MISALIGNED. */
typedef enum storage_kind {
    DENSE = 0,
    MISALIGNED,
    PADDED_COLUMNS,
    PADDED_ROWS, /* the last dimension but one, as when Q, K and V are slices of one tensor's heads */
    LAST_AXES_SWAPPED,
    FIRST_AXES_SWAPPED
} storage_kind;

/* A tensor's placements along the data-parallel and the tensor-parallel axis. */
#define PLACED_AXES 2
typedef struct tensor_placement {
    olk_sharding along[PLACED_AXES];
} tensor_placement;

typedef struct op_placements {
    tensor_placement operands[MAX_OPERANDS], indexes;
    olk_sharding output_gradient; /* along the tensor axis */
    /* Parameters are created sharded, instead of being redistributed from replicated ones. This needs DENSE
     * storage. */
    bool parameters_are_sharded;
} op_placements;

typedef struct arrival {
    const char *name;
    storage_kind storage;        /* of the indexes and the output's gradient too */
    bool intermediate;           /* operands are another op's results */
    bool twice;                  /* the op runs twice, and its results are added */
    bool read_first;             /* the output is read before backward, and not after */
    bool as_loss;                /* olk_backward, and not olk_backward_from */
    bool local;                  /* constants and indexes are this rank's own samples */
    bool wide_indexes;           /* i64, and not the smallest dtype that holds them */
    unsigned frozen;             /* a bit for each operand that is a frozen parameter */
    unsigned constant;           /* likewise, for those that are no parameter */
    const op_placements *placed; /* NULL if all is replicated */
} arrival;

typedef struct op_outcome {
    array output;
    array gradients[MAX_OPERANDS]; /* absent for operands that have none */
} op_outcome;

/* Redistributes `tensor`, which is replicated and holds `values`. */
olk_tensor *redistribute_to(olk_job *job, olk_tensor *tensor, array values, tensor_placement placement);

/* Also fails the test if an input changed, a gradient strayed outside its view, or memory was left in use. */
op_outcome run_op(olk_job *job, const op_problem *problem, olk_dtype dtype, const arrival *how);

#endif
