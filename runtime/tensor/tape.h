/* The autograd tape. Each op that needs a gradient records a node, with its backward function and the values
 * that this will need. Backward runs the nodes in reverse order and frees them as it goes. */
#ifndef OLK_RUNTIME_TENSOR_TAPE_H
#define OLK_RUNTIME_TENSOR_TAPE_H

#include "runtime/tensor/value.h"

#define OLK_NODE_INPUTS 3
#define OLK_NODE_SAVED 6
/* Where a node with `rematerialize` holds its output, once that has been computed again. */
#define OLK_SAVED_REMATERIALIZED (OLK_NODE_SAVED - 1)

typedef struct olk_node olk_node;

/* Adds to the gradients of the node's inputs. `d_out` is dense unless the node is strided, and is not empty
 * unless the node is collective. It may be written only if its storage is private. */
typedef void olk_backward_function(olk_call *call, olk_node *node, const olk_value *d_out);

/* The start of whatever more an op keeps for backward. A node that is recorded owns it. */
typedef struct olk_attachment {
    void (*release)(olk_job *job, struct olk_attachment *attachment);
} olk_attachment;

/* An op fills in the members up to `rematerialize`, and olk_tape_record the rest. */
struct olk_node {
    olk_backward_function *backward;
    olk_gradient *inputs[OLK_NODE_INPUTS];
    olk_value saved[OLK_NODE_SAVED];
    union {
        int64_t integer;
        double real;
    } settings[3];
    /* Set by an op that leaves its output uncomputed, because backward will find it on the way. It runs if
     * the output is wanted any sooner, or if backward never comes. */
    void (*compute)(olk_call *call, olk_node *node);
    /* Other ranks wait for its backward, which therefore runs even if this rank's gradient is
     * zero or empty. */
    bool collective;
    bool strided; /* its backward takes `d_out` with any strides */
    olk_attachment *attachment;
    /* Set by an op whose output is cheap to compute again: see ops/autograd/rematerialize.h. If it is given
     * the output's complete gradient, it may do backward's work in the same pass, and
     * then clears `backward`. */
    olk_value (*rematerialize)(olk_call *call, olk_node *node, const olk_value *d_out);

    const struct olk_tape_segment *segment; /* that it was recorded in, or NULL */
    olk_storage *deferred;                  /* the output's, until it is computed */
    olk_gradient *output;
    olk_origin origin;
    olk_node *previous;
};

/* Nodes that are kept apart from the job's own, as each block's are. It starts zeroed. */
typedef struct olk_tape_segment {
    olk_node *last;
    int64_t length;
} olk_tape_segment;

/* How many times the caller has begun each gradient mode and not ended it. In either, ops take their inputs
 * as constants. */
typedef struct olk_grad_modes {
    int64_t no_grad, inference;
} olk_grad_modes;

typedef struct olk_tape {
    olk_node *last;
    int64_t length;
    olk_tape_segment *entered; /* or NULL; while it is entered, it holds the job's own nodes */
    bool paused;               /* nothing is recorded */
    olk_grad_modes modes;      /* see oarlock/gradients.h */
    olk_node *spare;           /* nodes to use again */
} olk_tape;

/* If any of the node's inputs wants a gradient, retains what it holds, gives `output` a gradient, and returns
 * true. */
bool olk_tape_record(const olk_call *call, const olk_node *node, olk_value *output);

/* Computes a deferred output now; or notes that backward has. */
void olk_node_compute(olk_job *job, olk_node *node);
void olk_node_computed(olk_job *job, olk_node *node);

/* Between these, the tape is the segment: ops record on it, and backward runs it. They do not nest. */
void olk_tape_enter(olk_job *job, olk_tape_segment *segment);
void olk_tape_leave(olk_job *job);

/* Releases the nodes after the first `length`. */
void olk_tape_drop(olk_job *job, int64_t length);
void olk_tape_close(olk_job *job);

#endif
