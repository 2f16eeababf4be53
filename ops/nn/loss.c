/* Losses that reduce a tensor of terms to their sum and count: olk_loss_from and the mean squared error. */
#include "oarlock/maths.h"
#include "ops/autograd/backward.h"
#include "ops/math/elementwise.h"
#include "ops/math/reduce.h"
#include "ops/op.h"

enum {
    SUM,
    COUNT
};

static void loss_backward(olk_call *call, olk_node *node, const olk_value *d_out) {
    olk_value d_sum = olk_value_reshaped(olk_value_sliced(*d_out, 0, SUM, 1), (olk_shape){0});
    olk_gradient *d_terms = node->inputs[0];
    d_sum = olk_dense_as(call, d_sum, olk_gradient_dtype(d_terms));
    olk_gradient_add(call, d_terms, olk_value_repeated(&d_sum, &d_terms->sum.shape));
}

static void sum_into(const olk_call *call, const olk_value *loss, int index, const olk_value *terms) {
    olk_value place = olk_value_sliced(*loss, 0, index, 1);
    olk_reduce_into(call, &place, terms, (olk_reducing){OLK_REDUCE_SUM, OLK_EVERY_DIM, OLK_F32, 1});
}

/* The terms have been placed, as has the mask if there is one. */
static olk_tensor *loss_of(olk_call *call, const olk_value *terms, const olk_value *mask) {
    const float start[] = {[SUM] = 0, [COUNT] = (float)olk_shape_count(terms->shape)};
    olk_value loss = olk_value_from_host(call, start, OLK_F32, OLK_SHAPE(2));
    sum_into(call, &loss, SUM, terms);
    if (mask) {
        olk_value counted = olk_map(call, OLK_BF16, &terms->shape,
                                    &(olk_map_expression){OLK_MAP_NOT_ZERO, .operands = {mask}});
        sum_into(call, &loss, COUNT, &counted);
    }
    olk_mark_as_loss(call, &loss, &terms->placements);
    olk_tape_record(call, &(olk_node){loss_backward, .inputs = {terms->gradient}}, &loss);
    return olk_call_return(call, loss);
}

static void check_mask(const olk_call *call, const olk_value *mask, const olk_value *terms) {
    olk_shape of_mask = olk_global_shape(mask), of_terms = olk_global_shape(terms), both = of_terms;
    if (!olk_broadcast_shapes(&both, &of_mask) || !olk_shape_equal(both, of_terms))
        olk_fail(call, OLK_ERROR_SHAPE, "the mask is %s, but must broadcast to the terms' shape, %s",
                 OLK_SHAPE_TEXT(of_mask), OLK_SHAPE_TEXT(of_terms));
}

olk_tensor *olk_loss_from_at(OLK_SITE, olk_tensor *terms, olk_tensor *mask) {
    olk_call call = OLK_CALL(OLK_JOB_OF(terms, mask), "olk_loss_from");
    olk_value all = olk_operand(&call, terms, "terms", NULL);
    if (!mask) {
        OLK_PLACE(&call, "...", {&all, "terms", .dims = "..."});
        return loss_of(&call, &all, NULL);
    }
    olk_value wanted = olk_condition(&call, mask, "the mask");
    check_mask(&call, &wanted, &all);
    olk_elementwise masking = {OLK_MAP_KEEP_IF, all.dtype, 2,
                               .terms = {{&all, .name = "terms"}, {&wanted, .name = "the mask"}}};
    olk_value kept = olk_apply(&call, &masking);
    return loss_of(&call, &kept, &wanted);
}

olk_tensor *olk_mean_squared_error_at(OLK_SITE, olk_tensor *predictions, olk_tensor *targets) {
    olk_call call = OLK_CALL(OLK_JOB_OF(predictions, targets), "olk_mean_squared_error");
    olk_value got = olk_operand(&call, predictions, "predictions", NULL);
    olk_value wanted = olk_operand(&call, targets, "targets", &got);
    olk_check_same_shape(&call, &wanted, "targets", olk_global_shape(&got), &got, "predictions");
    olk_elementwise squaring = {OLK_MAP_SQUARED_ERROR, OLK_F32, 2,
                                .terms = {{&got, .name = "predictions"}, {&wanted, .name = "targets"}}};
    olk_value terms = olk_apply(&call, &squaring);
    return loss_of(&call, &terms, NULL);
}
