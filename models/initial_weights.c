/* Gives a new model its first weights: loaded from the source's files, or drawn at random. */
#include <stdlib.h>

#include "models/hf/agreement.h"
#include "models/language_model.h"

static bool loads_weights(const olk_lm *lm) {
    return !lm->source->random_weights && !lm->options.zero_weights;
}

/* Reads only the slices of which this rank has a shard. */
static olk_status load_tensor(const olk_origin *origin, olk_lm *lm, int index, olk_lm_slice_buffer *buffer) {
    const olk_lm_tensor *tensor = &lm->source->tensor_map.tensors[index];
    olk_status status = OLK_OK;
    for (olk_lm_slice slice = {0}; status == OLK_OK && olk_lm_next_slice(tensor, &slice);) {
        olk_parameter *parameter = olk_lm_parameter(lm, tensor, slice.part);
        if (!olk_parameter_holds(parameter, slice.first, slice.count))
            continue;
        olk_error error;
        if (olk_lm_weights_read(&lm->source->weights, index, &slice, buffer, &error) != OLK_OK)
            return olk_lm_raise(origin, lm->job, &error);
        olk_report_progress(lm->job);
        status =
            olk_parameter_write_at(OLK_SITE_OF(origin), parameter, slice.first, slice.count, buffer->values);
    }
    return status;
}

static olk_status load_tensors(const olk_origin *origin, olk_lm *lm) {
    olk_lm_slice_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return olk_lm_raise_no_host_memory(origin, lm->job);
    olk_status status = OLK_OK;
    for (int i = 0; i < lm->source->tensor_map.count && status == OLK_OK; i++)
        status = load_tensor(origin, lm, i, buffer);
    free(buffer);
    return status;
}

/* PyTorch's nn.Embedding starts its padding row at zero. */
static olk_status zero_padding_embedding(const olk_origin *origin, olk_lm *lm) {
    const olk_lm_config *config = &lm->source->config;
    if (config->padding_id < 0)
        return OLK_OK;
    float *zeros = calloc(config->hidden_size, sizeof *zeros);
    if (!zeros)
        return olk_lm_raise_no_host_memory(origin, lm->job);
    olk_status status =
        olk_parameter_write_at(OLK_SITE_OF(origin), lm->blocks[0].parameters[0].weights[0],
                               config->padding_id * config->hidden_size, config->hidden_size, zeros);
    free(zeros);
    return status;
}

static olk_status fill_weights(const olk_origin *origin, olk_lm *lm) {
    /* No file has a head's own parameters, so building draws those even if the others are loaded. */
    olk_weights start = lm->options.zero_weights ? OLK_WEIGHTS_ZERO : OLK_WEIGHTS_RANDOM;
    olk_status status = olk_model_build_at(OLK_SITE_OF(origin), lm->model, start);
    if (status != OLK_OK || lm->options.zero_weights || olk_lm_is_on_meta(lm))
        return status;
    if (lm->source->random_weights)
        return zero_padding_embedding(origin, lm);
    return load_tensors(origin, lm);
}

/* The digests show whether the weights fit the dtype, and whether a file changed while it was
 * being loaded. */
static olk_status load_checked_weights(const olk_origin *origin, olk_lm *lm, const olk_lm_digest *digests) {
    olk_error error;
    if (olk_lm_digests_check_range(lm->source, digests, lm->options.dtype, &error) != OLK_OK)
        return olk_lm_raise(origin, lm->job, &error);
    olk_status status = fill_weights(origin, lm);
    if (status != OLK_OK)
        return status;
    if (olk_lm_digests_check_unchanged(lm->source, digests, olk_job_progress(lm->job), &error) != OLK_OK)
        return olk_lm_raise(origin, lm->job, &error);
    return olk_job_status(lm->job);
}

/* The ranks first check that they have the same source, unless olk_lm_source_agree has done that. */
olk_status olk_lm_build(const olk_origin *origin, olk_lm *lm) {
    const olk_lm_source *source = lm->source;
    if (olk_lm_is_on_meta(lm))
        return fill_weights(origin, lm);
    if (!loads_weights(lm)) {
        olk_status status = source->agreed ? OLK_OK : olk_lm_agree(origin, lm->job, source, NULL);
        return status == OLK_OK ? fill_weights(origin, lm) : status;
    }
    if (source->agreed)
        return load_checked_weights(origin, lm, source->digests);

    olk_lm_digest *digests = NULL;
    olk_status status = olk_lm_agree(origin, lm->job, source, &digests);
    if (status == OLK_OK)
        status = load_checked_weights(origin, lm, digests);
    free(digests);
    return status;
}
