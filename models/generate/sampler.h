/* Choosing a token from its logits. */
#ifndef OLK_MODELS_GENERATE_SAMPLER_H
#define OLK_MODELS_GENERATE_SAMPLER_H

#include "oarlock/language_model.h"

/* Scratch for olk_sample, which needs one for each logit. */
typedef struct olk_candidate {
    float logit;
    int32_t id;
} olk_candidate;

olk_status olk_sampling_check(const olk_sampling *sampling, olk_error *error);

/* Draws by settings that have been checked. `position` numbers the draw. It takes time linear in `count`, and
 * logarithmic for each token that top_k or top_p keeps. */
olk_status olk_sample(const float *logits, int64_t count, const olk_sampling *sampling, int64_t position,
                      olk_candidate *candidates, int32_t *token, olk_error *error);

#endif
