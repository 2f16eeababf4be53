/* A custom op's `dims`, the einsum-style text that gives its shapes and its sharding. */
#ifndef OLK_OPS_CUSTOM_DIMS_H
#define OLK_OPS_CUSTOM_DIMS_H

#include "oarlock/custom.h"
#include "runtime/core/call.h"

/* One tensor's part of the text. */
typedef struct olk_dims_term {
    bool any;     /* "*" */
    bool leading; /* it starts with "..." */
    char letters[OLK_MAX_DIMS + 1];
} olk_dims_term;

/* The parsed text: the inputs' terms and then the outputs', with the size that each name has been bound to so
 * far. */
typedef struct olk_dims {
    const char *text;
    olk_dims_term terms[2 * OLK_CUSTOM_MAX_TENSORS];
    int inputs, outputs;
    struct {
        const char *source; /* the tensor that gave the size; NULL until one has */
        int64_t size;
    } of_letter['z' - 'A' + 1];
    const char *leading_source;
    olk_shape leading;
} olk_dims;

bool olk_dims_read(const olk_call *call, const char *text, olk_dims *dims);

/* Returns "input 0", "output 1" and so on, for the index of a term. The string is static. */
const char *olk_dims_name(const olk_dims *dims, int term);

/* Checks a tensor's global shape against its term, and binds the names that are new. */
bool olk_dims_bind(const olk_call *call, olk_dims *dims, int term, olk_shape shape);

/* Sets `shape` to a term's shape once the inputs are bound, with -1 for each size that is not known. */
bool olk_dims_shape(const olk_call *call, const olk_dims *dims, int term, olk_shape *shape);

/* The term in the notation of ops/sharding/rule.h, for a tensor of `count` dimensions. */
typedef struct olk_rule_text {
    char text[3 + OLK_MAX_DIMS + 1];
} olk_rule_text;
olk_rule_text olk_dims_for_rule(const olk_dims_term *term, int count);

/* Returns whether a dimension that the term allows to be sharded is empty in this shape. */
bool olk_dims_shard_is_empty(const olk_dims_term *term, olk_shape shape);

#endif
