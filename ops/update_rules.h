/* One weight's update, for every back end's `update` kernel. Each returns the new weight. */
#ifndef OLK_OPS_UPDATE_RULES_H
#define OLK_OPS_UPDATE_RULES_H

#include "ops/kernels.h"
#include "runtime/scalar.h"

OLK_SCALAR float olk_sgd_update(olk_update_rule rule, float weight, float gradient) {
    return weight - (rule.decay * weight + rule.rate * (gradient * rule.gradient_scale));
}

OLK_SCALAR float olk_adamw_update(olk_update_rule rule, float weight, float gradient, float *mean,
                                  float *variance) {
    float scaled = gradient * rule.gradient_scale;
    float new_mean = *mean + rule.one_minus_beta1 * (scaled - *mean);
    float new_variance = *variance + rule.one_minus_beta2 * (scaled * scaled - *variance);
    *mean = new_mean;
    *variance = new_variance;
    float direction = new_mean / (sqrtf(new_variance) * rule.variance_scale + rule.epsilon);
    return weight - (rule.decay * weight + rule.rate * direction);
}

#endif
