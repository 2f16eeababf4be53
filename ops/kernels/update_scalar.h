/* The optimizer's update of one weight, which all back ends share. The state has PyTorch's names. */
#ifndef OLK_OPS_KERNELS_UPDATE_SCALAR_H
#define OLK_OPS_KERNELS_UPDATE_SCALAR_H

#include "ops/kernels/kernels.h"
#include "runtime/tensor/scalar.h"

/* An update's form is a set of these bits, which say what state it has and which optimizer it is. */
enum {
    OLK_HAS_EXP_AVG = 1,
    OLK_HAS_EXP_AVG_SQ = 2,
    OLK_HAS_MOMENTUM_BUFFER = 4,
    OLK_IS_RMSPROP = 8,
    OLK_FORM_SGD = 0,
    OLK_FORM_ADAM = OLK_HAS_EXP_AVG | OLK_HAS_EXP_AVG_SQ,
    OLK_FORM_RMSPROP = OLK_IS_RMSPROP | OLK_HAS_EXP_AVG_SQ
};

OLK_SCALAR int olk_update_form(const olk_update_args *args) {
    return (args->exp_avg ? OLK_HAS_EXP_AVG : 0) | (args->exp_avg_sq ? OLK_HAS_EXP_AVG_SQ : 0) |
           (args->momentum_buffer ? OLK_HAS_MOMENTUM_BUFFER : 0) | (args->rule.rmsprop ? OLK_IS_RMSPROP : 0);
}

/* Updates the moments, and returns the step direction of Adam or RMSprop: the gradient or its moving average,
 * over the root of the second moment. */
OLK_SCALAR float olk_adaptive_direction(int form, olk_update_rule rule, float gradient, float *exp_avg,
                                        float *exp_avg_sq) {
    if (form & OLK_HAS_EXP_AVG)
        *exp_avg += rule.one_minus_beta1 * (gradient - *exp_avg);
    *exp_avg_sq += rule.one_minus_beta2 * (gradient * gradient - *exp_avg_sq);
    if (!(form & OLK_IS_RMSPROP))
        return *exp_avg / (sqrtf(*exp_avg_sq) * rule.variance_scale + rule.epsilon);
    /* Centred RMSprop subtracts the squared mean, and rounding can leave the difference below zero. */
    float variance = form & OLK_HAS_EXP_AVG ? olk_higher(*exp_avg_sq - *exp_avg * *exp_avg, 0) : *exp_avg_sq;
    return gradient / (sqrtf(variance) + rule.epsilon);
}

/* Returns the new weight, and updates the state that the form has. The other state pointers are not used. */
OLK_SCALAR float olk_updated_weight(int form, olk_update_rule rule, float weight, float gradient,
                                    float *exp_avg, float *exp_avg_sq, float *momentum_buffer) {
    float scaled = gradient * rule.gradient_scale;
    float direction = rule.coupled_decay != 0 ? scaled + rule.coupled_decay * weight : scaled;
    if (form & OLK_HAS_EXP_AVG_SQ)
        direction = olk_adaptive_direction(form, rule, direction, exp_avg, exp_avg_sq);
    if (form & OLK_HAS_MOMENTUM_BUFFER) {
        *momentum_buffer = rule.momentum * *momentum_buffer + rule.one_minus_dampening * direction;
        direction = rule.nesterov ? direction + rule.momentum * *momentum_buffer : *momentum_buffer;
    }
    return weight - (rule.decay * weight + rule.rate * direction);
}

#endif
