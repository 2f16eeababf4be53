/* The tables of test cases for ops, which tables.c lists. To test a new op, write an `op_spec` as in
 * references.c, a few cases as in cases.c, and a few more in a script under pytorch/. */
#ifndef OLK_TESTS_OPS_OP_CASE_H
#define OLK_TESTS_OPS_OP_CASE_H

#include "tests/ops/array.h"

#define MAX_OPERANDS 7

typedef struct op_case op_case;

/* A case together with the input values that were drawn for it. */
typedef struct op_problem {
    const op_case *params;
    olk_job *job;
    olk_dtype dtype; /* which holds every value exactly */
    array operands[MAX_OPERANDS];
    array indexes; /* ids, targets, positions or documents */
    array kept;    /* dropout's mask */
    array output_gradient;
    uint64_t random;
    /* If this is not 0, values beyond it do not widen the tolerance of their neighbours. */
    double scale_limit;
    /* The problem before a finite difference perturbed it. References read inputs that get no gradient from
     * here. */
    const struct op_problem *unperturbed;
} op_problem;

/* The tensors that the op is called with. Absent ones are NULL. */
typedef struct op_inputs {
    const op_case *params;
    olk_job *job;
    olk_tensor *operands[MAX_OPERANDS];
    olk_tensor *indexes;
} op_inputs;

typedef struct op_spec {
    const char *name;
    /* This is optional. It makes the indexes, and any other input that is not plain random values. */
    void (*prepare)(op_problem *problem);
    olk_tensor *(*call)(const op_inputs *in);
    array (*reference)(const op_problem *problem);
    bool is_loss;
    bool f32_result;          /* whatever the operands are, as a loss is */
    olk_dtype integer_result; /* the dtype of a result that is exact and has no gradient; else left 0 */
    /* How many values on the way to a result may be rounded to bf16, besides the result itself. */
    int forward_roundings, backward_roundings;
    double backward_cancelled; /* as a case's `cancelled`, for the gradients of all its cases */
    /* Some ops refuse operands that are sharded along different dimensions. Such an op names the dimensions
     * of each operand in `letters`, as einsum does, with `_` for one that it all-gathers. Letters are matched
     * to dimensions from the last. Without letters, the operands' dimensions are matched to each other in
     * that way. */
    bool refuses_mismatched_shardings;
    bool weight_decides_sharding; /* it refuses nothing if its second operand is sharded */
    bool gathers_axis;            /* the case's axis counts as `_` */
    bool broadcasts;              /* a broadcast dimension counts as `_` */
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
    SIZE_SMALL = 0, /* operands are passed in every way that arrival.h has */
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

    /* Each op reads those of these arguments that it takes. */
    olk_shape shape; /* of a reshape's result, or of ids */
    index_pattern pattern;
    int axis, other_axis, unused_output;
    int64_t first, count, padding_id, window, chunk_bytes;
    double epsilon, scale, probability, low, high;
    olk_axes axes;
    bool keep_dims;
    int64_t settings[8]; /* for whatever else an op has */
};

extern const op_spec reshape_op, slice_op, transpose_op, append_op, add_op, matmul_op, linear_op,
    linear_many_op, embedding_op, embedding_padded_op, rms_norm_op, layer_norm_op, add_rms_norm_op,
    add_layer_norm_op, rope_op, rope_in_place_op, attention_op, gelu_op, gelu_tanh_op, swiglu_op,
    swiglu_of_halves_op, dropout_op, cross_entropy_op, linear_cross_entropy_op, linear_log_probs_op;

typedef struct op_table {
    const op_case *cases;
    int count;
} op_table;

/* A case with its inputs, and the outputs and gradients that PyTorch computes from them in f32. The arrays
 * are row-major, and NULL where absent. */
typedef struct pytorch_case {
    op_case params;
    olk_shape index_shape, output_shape;
    const double *operands[MAX_OPERANDS], *indexes, *output, *output_gradient, *gradients[MAX_OPERANDS];
} pytorch_case;

typedef struct pytorch_table {
    const pytorch_case *cases;
    int count;
} pytorch_table;

/* Both lists end with NULL. */
extern const op_table *const op_tables[];
extern const pytorch_table *const pytorch_tables[];

/* Returns a case's index among those of all tables. */
int case_number(const op_case *params);

#endif
