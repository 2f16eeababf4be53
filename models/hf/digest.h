/* What is known of a source's weights from reading them once. */
#ifndef OLK_MODELS_HF_DIGEST_H
#define OLK_MODELS_HF_DIGEST_H

#include "models/hf/weights.h"
#include "oarlock/language_model.h"

/* A summary of one tensor's values, whatever their stored type, name and file. Ranks exchange it as two
 * integers. */
typedef struct olk_lm_digest {
    uint64_t hash;
    int64_t largest; /* the bits of the greatest magnitude, as an f32; 0 if even f16 can hold it */
} olk_lm_digest;

/* Reads every `stride`-th tensor from `first`, on the job's threads, into `digests`, which starts zeroed. A
 * value that is not finite is an OLK_ERROR_NON_FINITE. It stops early if the job fails. Local. */
olk_status olk_lm_digest_tensors(olk_job *job, const olk_lm_source *source, int first, int stride,
                                 olk_lm_digest *digests, olk_error *error);

/* For olk_lm_info. `digests` is NULL if there are none. */
uint64_t olk_lm_digests_fingerprint(const olk_lm_digest *digests, int count, bool unvetted);

/* Refuses a weight that `dtype` would make infinite. */
olk_status olk_lm_digests_check_range(const olk_lm_source *source, const olk_lm_digest *digests,
                                      olk_dtype dtype, olk_error *error);

/* Fails unless the files still hold these weights. Only a file that has been touched is read again. */
olk_status olk_lm_digests_check_unchanged(const olk_lm_source *source, const olk_lm_digest *digests,
                                          olk_progress progress, olk_error *error);

#endif
