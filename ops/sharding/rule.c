/* Sharding propagation: chooses, one mesh axis at a time, how an op's operands and result are placed, and
 * redistributes the operands to match. rule.h states the rule. */
#include "ops/sharding/rule.h"

#include <string.h>

#include "ops/op.h"

#define UNSHARDABLE '_'
#define MAX_TERMS 8

/* The state of the rule along one mesh axis. `terms` has only the operands that are present. */
typedef struct placing {
    olk_call *call;
    olk_axis axis;
    const olk_term *terms;
    int count;
    bool retained;
    const char *result;
    int result_dims;
} placing;

bool olk_terms_stay(const olk_term *terms, int count, olk_placements *placements) {
    *placements = (olk_placements){0};
    for (int i = 0; i < count; i++) {
        for (int axis = 0; axis < OLK_MESH_AXES; axis++) {
            olk_placement placement = terms[i].value->placements.along[axis].placement;
            if (placement == OLK_LOCAL)
                placements->along[axis].placement = OLK_LOCAL;
            else if (placement != OLK_REPLICATED)
                return false;
        }
    }
    return true;
}

void olk_name_dims_except(char names[OLK_MAX_DIMS + 1], int count, int axis) {
    for (int dim = 0; dim < OLK_MAX_DIMS; dim++)
        names[dim] = (char)(dim == axis ? UNSHARDABLE : 'a' + dim);
    names[count] = '\0';
}

static const char *letters_of(const char *dims) {
    return dims + strspn(dims, ".");
}

/* Returns a dimension's name: its letter, or for a dimension under "...", its distance from the letters,
 * counted from 1. */
static int name_of(const char *dims, int count, int dim) {
    const char *letters = letters_of(dims);
    int leading = count - (int)strlen(letters);
    return dim < leading ? leading - dim : letters[dim - leading];
}

static int dim_named(const char *dims, int count, int name) {
    for (int dim = 0; dim < count; dim++)
        if (name_of(dims, count, dim) == name)
            return dim;
    return -1;
}

static olk_axis_placement placement_of(const placing *rule, const olk_term *term) {
    return term->value->placements.along[rule->axis];
}

static int sharded_name(const placing *rule, const olk_term *term) {
    olk_axis_placement along = placement_of(rule, term);
    return along.placement == OLK_SHARDED ? name_of(term->dims, term->value->shape.dims, along.dim)
                                          : UNSHARDABLE;
}

static const olk_term *first_placed(const placing *rule, olk_placement placement) {
    for (int i = 0; i < rule->count; i++)
        if (placement_of(rule, &rule->terms[i]).placement == placement)
            return &rule->terms[i];
    return NULL;
}

static void refuse(const placing *rule, const olk_term *a, const olk_term *b) {
    const olk_term *first = a < b ? a : b, *second = a < b ? b : a;
    olk_fail(rule->call, OLK_ERROR_PLACEMENT,
             "on the %s axis, %s %s is %s and %s %s is %s, which do not go together; olk_redistribute "
             "changes a placement",
             olk_axis_name(rule->axis), first->name, OLK_SHAPE_TEXT(olk_global_shape(first->value)),
             OLK_PLACEMENT_TEXT(placement_of(rule, first)), second->name,
             OLK_SHAPE_TEXT(olk_global_shape(second->value)), OLK_PLACEMENT_TEXT(placement_of(rule, second)));
}

/* Returns the operand whose sharding the others follow, or NULL if none is sharded along a dimension that the
 * op allows. */
static const olk_term *choose_leader(const placing *rule) {
    for (int i = 0; i < rule->count; i++)
        if (rule->terms[i].role == OLK_WEIGHT && sharded_name(rule, &rule->terms[i]) != UNSHARDABLE)
            return &rule->terms[i];
    const olk_term *leader = NULL;
    for (const olk_term *term = rule->terms; term < rule->terms + rule->count; term++) {
        if (sharded_name(rule, term) == UNSHARDABLE)
            continue;
        if (!leader)
            leader = term;
        else if (term->role == OLK_ADDEND && leader->role != OLK_ADDEND)
            continue; /* a bias follows the leader, whatever its own sharding */
        else if (sharded_name(rule, term) != sharded_name(rule, leader) ||
                 placement_of(rule, term).units != placement_of(rule, leader).units)
            refuse(rule, leader, term);
    }
    return leader;
}

/* Two shardings agree if they have the same number of units, whatever the units' size. Under GQA, a group of
 * query heads therefore stays on the rank of its KV head. */
static olk_axis_placement sharded_like(const placing *rule, const olk_term *term, const olk_term *leader) {
    int dim = dim_named(term->dims, term->value->shape.dims, sharded_name(rule, leader));
    if (dim < 0)
        return OLK_UNSHARDED(OLK_REPLICATED);
    int64_t size = olk_global_shape(term->value).size[dim], units = placement_of(rule, leader).units;
    if (units > 0 && size >= units && size % units == 0)
        return (olk_axis_placement){OLK_SHARDED, dim, size / units, units};
    if (size > 0 || units > 0)
        refuse(rule, leader, term);
    return (olk_axis_placement){OLK_SHARDED, dim, 1, 0};
}

static olk_value redistributed(olk_call *call, olk_value value, olk_axis axis, olk_axis_placement to) {
    /* If another mesh axis already shards this dimension, that sharding is all-gathered first. */
    if (to.placement == OLK_SHARDED && olk_axis_sharding_dim(&value.placements, to.dim) != (int)axis)
        value = olk_unshard_dim(call, value, to.dim);
    return olk_redistributed(call, value, axis, to);
}

/* Data-parallel ranks may be in different branches of the model, where an implicit collective would not
 * match. A partial sum on that axis is therefore refused, and not all-reduced. */
static void place_term(const placing *rule, const olk_term *term, olk_axis_placement to) {
    if (rule->axis == OLK_AXIS_DATA && placement_of(rule, term).placement == OLK_PARTIAL &&
        to.placement != OLK_PARTIAL)
        olk_fail(rule->call, OLK_ERROR_PLACEMENT,
                 "%s is partial on the data axis, but must be %s; olk_redistribute all-reduces a partial sum",
                 term->name, OLK_PLACEMENT_TEXT(to));
    if (!rule->retained) {
        *term->value = redistributed(rule->call, *term->value, rule->axis, to);
        return;
    }
    olk_call moving = olk_call_nested(rule->call);
    olk_value before = *term->value;
    *term->value = olk_value_retain(redistributed(&moving, before, rule->axis, to));
    olk_value_release(moving.job, &before);
    olk_call_end(&moving);
}

static olk_axis_placement follow_leader(const placing *rule, const olk_term *leader) {
    int name = sharded_name(rule, leader), result_dim = dim_named(rule->result, rule->result_dims, name);
    olk_axis_placement result = OLK_UNSHARDED(OLK_PARTIAL);
    for (const olk_term *term = rule->terms; term < rule->terms + rule->count && olk_ok(rule->call); term++) {
        olk_axis_placement to = sharded_like(rule, term, leader);
        if (to.placement == OLK_SHARDED && result_dim >= 0 && result.placement == OLK_PARTIAL)
            result = (olk_axis_placement){OLK_SHARDED, result_dim, to.unit, to.units};
        if (to.placement == OLK_REPLICATED && result_dim < 0 && term->role == OLK_ADDEND)
            to = OLK_UNSHARDED(OLK_PARTIAL);
        place_term(rule, term, to);
    }
    return result;
}

static bool adds_partial_sums(const placing *rule) {
    for (int i = 0; i < rule->count; i++)
        if (rule->terms[i].role != OLK_ADDEND || placement_of(rule, &rule->terms[i]).placement != OLK_PARTIAL)
            return false;
    return true;
}

static olk_axis_placement place_along(const placing *rule) {
    if (adds_partial_sums(rule))
        return OLK_UNSHARDED(OLK_PARTIAL);
    const olk_term *local = first_placed(rule, OLK_LOCAL), *sharded = first_placed(rule, OLK_SHARDED);
    if (local && sharded)
        refuse(rule, local, sharded);
    const olk_term *leader = choose_leader(rule);
    if (leader)
        return follow_leader(rule, leader);
    for (int i = 0; i < rule->count; i++) {
        olk_placement placement = placement_of(rule, &rule->terms[i]).placement;
        if (placement == OLK_SHARDED || placement == OLK_PARTIAL)
            place_term(rule, &rule->terms[i], OLK_UNSHARDED(OLK_REPLICATED));
    }
    return OLK_UNSHARDED(local ? OLK_LOCAL : OLK_REPLICATED);
}

static olk_placements place_along_each(placing *rule) {
    olk_placements placements = {0};
    for (rule->axis = 0; rule->axis < OLK_MESH_AXES && olk_ok(rule->call); rule->axis++)
        placements.along[rule->axis] = place_along(rule);
    return placements;
}

olk_placements olk_place_retained(olk_call *call, const char *result, const olk_term *terms, int count) {
    return place_along_each(&(placing){call, .terms = terms, .count = count, .retained = true,
                                       .result = result, .result_dims = (int)strlen(result)});
}

olk_placements olk_place(olk_call *call, const char *result, const olk_term *terms, int count) {
    olk_placements placements;
    if (olk_terms_stay(terms, count, &placements))
        return placements;
    olk_term present[MAX_TERMS];
    placing rule = {.call = call, .terms = present, .result = result};
    int leading = 0;
    for (int i = 0; i < count; i++) {
        if (!terms[i].value->storage)
            continue;
        present[rule.count++] = terms[i];
        int own = terms[i].value->shape.dims - (int)strlen(letters_of(terms[i].dims));
        if (own > leading)
            leading = own;
    }
    rule.result_dims = (result[0] == '.' ? leading : 0) + (int)strlen(letters_of(result));
    return place_along_each(&rule);
}
