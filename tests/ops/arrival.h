/* The ways in which an op's operands can reach it, and a run of the op forward and backward in one of them.
 */
#ifndef OLK_TESTS_OPS_ARRIVAL_H
#define OLK_TESTS_OPS_ARRIVAL_H

#include "tests/ops/op_case.h"

/* The view that an operand is of what is stored. An array with too few dimensions is stored MISALIGNED. */
typedef enum storage_kind {
    DENSE = 0,
    MISALIGNED,
    PADDED_COLUMNS,
    PADDED_ROWS, /* the last dimension but one, as when Q, K and V are slices of one tensor's heads */
    LAST_AXES_SWAPPED,
    FIRST_AXES_SWAPPED
} storage_kind;

/* Where a tensor lies along the data and the tensor axis. */
#define PLACED_AXES 2
typedef struct tensor_place {
    olk_sharding along[PLACED_AXES];
} tensor_place;

typedef struct op_places {
    tensor_place operands[MAX_OPERANDS], indexes;
    olk_sharding output_gradient; /* along the tensor axis */
    bool parameters_are_cut;      /* and not cut on the way from a replicated one; only if stored DENSE */
} op_places;

typedef struct arrival {
    const char *name;
    storage_kind storage;    /* of the indexes and the output's gradient too */
    bool intermediate;       /* operands are another op's results */
    bool twice;              /* the op runs twice, and its results are added */
    bool read_first;         /* the output is read before backward, and not after */
    bool as_loss;            /* olk_backward, and not olk_backward_from */
    bool local;              /* constants and indexes are this rank's own rows */
    bool wide_indexes;       /* i64, and not the smallest dtype that holds them */
    unsigned frozen;         /* a bit for each operand that is a frozen parameter */
    unsigned constant;       /* likewise, for those that are no parameter */
    const op_places *placed; /* NULL if all is replicated */
} arrival;

typedef struct op_outcome {
    array output;
    array gradients[MAX_OPERANDS]; /* absent for operands that have none */
} op_outcome;

/* `tensor`, which is replicated and holds `values`, moved to a place. */
olk_tensor *move_to(olk_job *job, olk_tensor *tensor, array values, tensor_place place);

/* Also fails the test if an input changed, a gradient strayed outside its view, or memory was left in use. */
op_outcome run_op(olk_job *job, const op_problem *problem, olk_dtype dtype, const arrival *how);

#endif
