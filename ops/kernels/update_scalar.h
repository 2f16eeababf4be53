/* One weight's update, for every back end's `update` kernel. */
#ifndef OLK_OPS_KERNELS_UPDATE_SCALAR_H
#define OLK_OPS_KERNELS_UPDATE_SCALAR_H

#include "ops/kernels/kernels.h"
#include "runtime/tensor/scalar.h"

/* Which state an update has, and what it is for: a set of these. */
enum {
    OLK_HAS_MEAN = 1,
    OLK_HAS_VARIANCE = 2,
    OLK_HAS_VELOCITY = 4,
    OLK_IS_RMSPROP = 8,
    OLK_FORM_SGD = 0,
    OLK_FORM_ADAM = OLK_HAS_MEAN | OLK_HAS_VARIANCE,
    OLK_FORM_RMSPROP = OLK_IS_RMSPROP | OLK_HAS_VARIANCE
};

OLK_SCALAR int olk_update_form(const olk_update_args *args) {
    return (args->means ? OLK_HAS_MEAN : 0) | (args->variances ? OLK_HAS_VARIANCE : 0) |
           (args->velocities ? OLK_HAS_VELOCITY : 0) | (args->rule.rmsprop ? OLK_IS_RMSPROP : 0);
}

/* The gradient over its running size. */
OLK_SCALAR float olk_normalised(int form, olk_update_rule rule, float gradient, float *mean,
                                float *variance) {
    if (form & OLK_HAS_MEAN)
        *mean += rule.one_minus_beta1 * (gradient - *mean);
    *variance += rule.one_minus_beta2 * (gradient * gradient - *variance);
    if (!(form & OLK_IS_RMSPROP))
        return *mean / (sqrtf(*variance) * rule.variance_scale + rule.epsilon);
    /* Rounding can leave the difference below zero. */
    float spread = form & OLK_HAS_MEAN ? olk_higher(*variance - *mean * *mean, 0) : *variance;
    return gradient / (sqrtf(spread) + rule.epsilon);
}

/* Returns the new weight, and updates the state that the form has. */
OLK_SCALAR float olk_updated(int form, olk_update_rule rule, float weight, float gradient, float *mean,
                             float *variance, float *velocity) {
    float scaled = gradient * rule.gradient_scale;
    float direction = rule.coupled_decay != 0 ? scaled + rule.coupled_decay * weight : scaled;
    if (form & OLK_HAS_VARIANCE)
        direction = olk_normalised(form, rule, direction, mean, variance);
    if (form & OLK_HAS_VELOCITY) {
        *velocity = rule.momentum * *velocity + rule.one_minus_dampening * direction;
        direction = rule.nesterov ? direction + rule.momentum * *velocity : *velocity;
    }
    return weight - (rule.decay * weight + rule.rate * direction);
}

#endif
