/* The table of op cases. A new op is an `op_spec` in references.c and a few rows in cases.c. */
#ifndef OLK_TESTS_OPS_OP_CASE_H
#define OLK_TESTS_OPS_OP_CASE_H

#include "tests/ops/array.h"

#define MAX_OPERANDS 7

typedef struct op_case op_case;

/* A case with its values. */
typedef struct op_problem {
    const op_case *row;
    olk_job *job;
    olk_dtype dtype; /* which holds every value exactly */
    array operands[MAX_OPERANDS];
    array indexes; /* ids, targets, positions or documents */
    array kept;    /* dropout's mask */
    array output_gradient;
    uint64_t random;
    const struct op_problem *unmoved; /* the values before a finite difference, for what gets no gradient */
} op_problem;

/* What the library is given. Absent ones are NULL. */
typedef struct op_inputs {
    const op_case *row;
    olk_job *job;
    olk_tensor *operands[MAX_OPERANDS];
    olk_tensor *indexes;
} op_inputs;

typedef struct op_spec {
    const char *name;
    /* Optional: makes the indexes, and whatever else is not plain random values. */
    void (*prepare)(op_problem *problem);
    olk_tensor *(*call)(const op_inputs *in);
    array (*reference)(const op_problem *problem);
    bool is_loss;
    /* How many values on the way to a result may be rounded to bf16, besides the result itself. */
    int forward_roundings, backward_roundings;
    double backward_cancelled; /* as a case's `cancelled`, for the gradients of all its cases */
    /* For an op that refuses operands which are cut differently: a letter for each dimension of each operand,
     * and of the indexes. `_` is one that the op gathers. Letters pair up with dimensions from the last, and
     * without them so do the operands' dimensions. */
    bool refuses_cuts;
    bool weight_wins;  /* it refuses nothing if its second operand is cut */
    bool gathers_axis; /* the case's axis is a `_` too */
    const char *letters[MAX_OPERANDS], *index_letters;
} op_spec;

/* An operand's values are uniform in offset +- amplitude; an amplitude of 0 means 1. */
typedef struct operand_spec {
    bool present;
    olk_shape shape;
    double amplitude, offset;
} operand_spec;

typedef enum index_pattern {
    INDEXES_DEFAULT = 0, /* random ids or targets; no positions or documents */
    IDS_ALL_EQUAL,
    TARGETS_SOME_IGNORED,
    TARGETS_ALL_IGNORED,
    TARGETS_AMONG_MINUS_INFINITY,
    POSITIONS_RANDOM,
    DOCUMENTS_IN_RUNS,
    DOCUMENTS_INTERLEAVED
} index_pattern;

typedef enum case_size {
    SIZE_SMALL = 0, /* operands arrive in every way */
    SIZE_LARGE,     /* in a few ways */
    SIZE_HUGE       /* likewise, and not on the simulator */
} case_size;

struct op_case {
    const op_spec *op;
    const char *note;
    operand_spec operands[MAX_OPERANDS];
    case_size size;
    int uses;            /* if not 0, the first operand is given this many times */
    double conditioning; /* how much these values magnify f32 rounding; 0 means 1 */
    double cancelled;    /* the size of terms that cancel, where a result is much smaller than they are */

    /* Each op reads those that it has. */
    olk_shape shape; /* of a reshape's result, or of ids */
    index_pattern pattern;
    int axis, other_axis, unused_output;
    int64_t first, count, padding_id, window, chunk_bytes;
    double epsilon, scale, probability;
};

extern const op_spec reshape_op, slice_op, transpose_op, append_op, add_op, matmul_op, linear_op,
    linear_many_op, embedding_op, embedding_padded_op, rms_norm_op, layer_norm_op, rope_op, attention_op,
    gelu_op, gelu_tanh_op, swiglu_op, dropout_op, cross_entropy_op, linear_cross_entropy_op;

extern const op_case op_cases[];
extern const int op_case_count;

#endif
