/* The one sharding rule, which every op except the views follows. It does the job of DTensor's sharding
 * propagation, with the same placements: replicated, sharded and partial.
 *
 * An op names its operands' dimensions as einsum does: a letter for each, `_` for one that cannot be sharded,
 * and "..." for any leading ones, which match from the right. Along each mesh axis, at most one name is
 * sharded. Operands that have that name are sharded alike, and the others are replicated. The result is
 * sharded along that name too, or is a partial sum if it lacks the name.
 *
 * A linear layer, for example, is "...k, nk -> ...n". Sharding the weight along n makes it column-parallel,
 * and the output is sharded. Sharding the weight along k makes it row-parallel, and the output is a partial
 * sum. */
#ifndef OLK_OPS_SHARDING_RULE_H
#define OLK_OPS_SHARDING_RULE_H

#include "runtime/core/arithmetic.h"
#include "runtime/tensor/value.h"

typedef enum olk_role {
    OLK_FACTOR, /* an ordinary operand */
    OLK_WEIGHT, /* its sharding wins: other operands are redistributed to match, and not refused */
    OLK_ADDEND  /* is added to the result; only one rank adds it to a partial sum */
} olk_role;

/* One operand of an op: its value, its name for messages, and the einsum names of its dimensions. */
typedef struct olk_term {
    olk_value *value; /* may be absent */
    const char *name, *dims;
    olk_role role;
} olk_term;

/* Returns whether all operands are replicated or local, in which case the rule has nothing to do. If so, it
 * sets the result's placements. */
bool olk_terms_stay(const olk_term *terms, int count, olk_placements *placements);

/* Redistributes the operands, whose global shapes have been checked, until each rank can run the op on its
 * local shards alone. Returns the placements of a result whose dimensions are named `result`. */
olk_placements olk_place(olk_call *call, const char *result, const olk_term *terms, int count);
#define OLK_PLACE(call, result, ...)                                                                         \
    olk_place(call, result, (olk_term[]){__VA_ARGS__}, COUNT_OF(((olk_term[]){__VA_ARGS__})))

/* Writes the names of `count` dimensions that can all be sharded except `axis`, such as "ab_d". */
void olk_name_dims_except(char names[OLK_MAX_DIMS + 1], int count, int axis);

/* Does the same for any number of operands, which are all present and have no "...". The caller has retained
 * them, and releases the values that replace them. */
olk_placements olk_place_retained(olk_call *call, const char *result, const olk_term *terms, int count);

#endif
