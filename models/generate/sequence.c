/* Generating. New tokens go through the model's own blocks in a forward-only run, as a batch of one sequence
 * with a KV cache, and a head asks for the last token's logits. That is why generation works in
 * every layout. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "models/generate/sampler.h"
#include "models/language_model.h"
#include "oarlock/collectives.h"
#include "oarlock/ops.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/sized.h"

/* The most tokens that run at once, which bounds the activations of a long prompt. */
enum {
    CHUNK = 512
};

struct olk_lm_sequence {
    olk_lm *lm;
    int64_t length;
    bool failed;       /* after an error, some layers' caches may have more tokens than others */
    int sampling_rank; /* the rank that has the logits: the first one of the last pipeline stage */
    float *logits;     /* NULL on the other ranks, as is `candidates` */
    olk_candidate *candidates;
    olk_kv_cache kv_caches[]; /* one for each layer */
};

static olk_lm_sequence *allocate(olk_lm *lm) {
    const olk_lm_config *config = &lm->source->config;
    olk_lm_sequence *sequence = calloc(1, sizeof *sequence + config->layers * sizeof *sequence->kv_caches);
    if (!sequence)
        return NULL;
    int last_stage = olk_job_ranks(lm->job, OLK_AXIS_PIPELINE) - 1;
    sequence->lm = lm;
    sequence->sampling_rank = olk_job_world_rank(lm->job, last_stage, 0, 0);
    if (olk_job_rank(lm->job, OLK_AXIS_WORLD) != sequence->sampling_rank)
        return sequence;
    sequence->logits = calloc(config->vocabulary, sizeof *sequence->logits);
    sequence->candidates = calloc(config->vocabulary, sizeof *sequence->candidates);
    if (sequence->logits && sequence->candidates)
        return sequence;
    olk_lm_sequence_destroy(sequence);
    return NULL;
}

olk_lm_sequence *olk_lm_sequence_create_at(OLK_SITE, olk_lm *lm) {
    if (!lm)
        return NULL;
    olk_lm_sequence *sequence = allocate(lm);
    if (!sequence)
        olk_lm_raise_no_host_memory(&(olk_origin){"olk_lm_sequence_create", file, line}, lm->job);
    return sequence;
}

void olk_lm_sequence_destroy(olk_lm_sequence *sequence) {
    if (!sequence)
        return;
    for (int layer = 0; layer < sequence->lm->source->config.layers; layer++)
        olk_kv_cache_release(&sequence->kv_caches[layer]);
    free(sequence->logits);
    free(sequence->candidates);
    free(sequence);
}

static olk_status check_usable(const olk_lm_sequence *sequence, olk_error *error) {
    if (sequence->failed)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "the sequence has met an error; make another");
    return OLK_OK;
}

static olk_status check_tokens(const olk_lm_sequence *sequence, const int32_t *tokens, int64_t count,
                               olk_error *error) {
    const olk_lm_config *config = &sequence->lm->source->config;
    if (count < 0 || (count > 0 && !tokens))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "the count is %" PRId64 ", and the tokens are%s NULL",
                             count, tokens ? " not" : "");
    int64_t limit = config->uses_rope ? INT32_MAX : config->context;
    if (count > limit - sequence->length)
        return olk_error_set(error, OLK_ERROR_SHAPE,
                             "%" PRId64 " tokens cannot follow %" PRId64 ": the model has only %" PRId64
                             " positions",
                             count, sequence->length, limit);
    for (int64_t i = 0; i < count; i++)
        if (tokens[i] < 0 || tokens[i] >= config->vocabulary)
            return olk_error_set(error, OLK_ERROR_INDEX,
                                 "tokens[%" PRId64 "] is %" PRId32 ", outside the vocabulary of %" PRId64, i,
                                 tokens[i], config->vocabulary);
    return check_usable(sequence, error);
}

/* The output layer is the costliest matmul, so this head gives it the last token alone. */
static olk_tensor *next_token_logits(olk_block *block, olk_lm_output *output, void *context) {
    (void)block, (void)context;
    int64_t tokens = olk_tensor_shape(output->hidden_states).size[1];
    olk_lm_output last = {.call = output->call,
                          .hidden_states = olk_slice(output->hidden_states, 1, tokens - 1, 1)};
    return olk_redistribute(olk_lm_logits(&last), OLK_AXIS_TENSOR, OLK_LM_REPLICATED);
}

static void receive_logits(olk_block *block, void *context) {
    olk_lm_sequence *sequence = context;
    if (sequence->logits)
        olk_tensor_read(olk_block_input(block, 0), sequence->logits, OLK_F32,
                        sequence->lm->source->config.vocabulary);
}

/* Runs the model on the first chunk of the `remaining` tokens. Only the last chunk computes logits. */
static olk_status run_chunk(OLK_SITE, olk_lm_sequence *sequence, const int32_t *tokens, int64_t remaining) {
    int64_t count = olk_min_i64(remaining, CHUNK);
    int32_t positions[CHUNK];
    for (int i = 0; i < count; i++)
        positions[i] = (int32_t)(sequence->length + i);
    sequence->length += count;

    olk_batch batch = OLK_BATCH_INIT;
    batch.rows = 1;
    batch.fields[OLK_FIELD_TOKENS] = (olk_field){tokens, OLK_I32, OLK_SHAPE(count), .present = true};
    batch.fields[OLK_FIELD_POSITIONS] = (olk_field){positions, OLK_I32, OLK_SHAPE(count), .present = true};
    olk_lm_inference inference = {.kv_caches = sequence->kv_caches};
    if (count < remaining)
        return olk_forward_at(file, line, sequence->lm->model, &batch, &inference, NULL, NULL);
    inference.head = next_token_logits;
    return olk_forward_at(file, line, sequence->lm->model, &batch, &inference, receive_logits, sequence);
}

olk_status olk_lm_sequence_append_at(OLK_SITE, olk_lm_sequence *sequence, const int32_t *tokens,
                                     int64_t count) {
    if (!sequence)
        return OLK_ERROR_ARGUMENT;
    olk_job *job = sequence->lm->job;
    olk_status status = olk_job_status(job);
    olk_error error;
    if (check_tokens(sequence, tokens, count, &error) != OLK_OK)
        status = olk_lm_raise(&(olk_origin){"olk_lm_sequence_append", file, line}, job, &error);
    for (int64_t done = 0; done < count && status == OLK_OK; done += CHUNK)
        status = run_chunk(file, line, sequence, tokens + done, count - done);
    sequence->failed = status != OLK_OK;
    return status;
}

static olk_status check_has_logits(const olk_lm_sequence *sequence, const void *result, olk_error *error) {
    if (!result)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "the place for the result is NULL");
    if (sequence->length == 0 && !sequence->failed)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "the sequence is empty: append a token first");
    return check_usable(sequence, error);
}

olk_status olk_lm_sequence_logits_at(OLK_SITE, olk_lm_sequence *sequence, float *logits) {
    if (!sequence)
        return OLK_ERROR_ARGUMENT;
    olk_job *job = sequence->lm->job;
    olk_error error;
    if (check_has_logits(sequence, logits, &error) != OLK_OK)
        return olk_lm_raise(&(olk_origin){"olk_lm_sequence_logits", file, line}, job, &error);
    int64_t bytes = sequence->lm->source->config.vocabulary * (int64_t)sizeof *logits;
    if (sequence->logits)
        memcpy(logits, sequence->logits, (size_t)bytes);
    return olk_broadcast_host_at(file, line, job, logits, bytes, OLK_AXIS_WORLD, sequence->sampling_rank);
}

olk_status olk_lm_sequence_sample_at(OLK_SITE, olk_lm_sequence *sequence, const olk_sampling *sampling,
                                     int32_t *token) {
    if (!sequence)
        return OLK_ERROR_ARGUMENT;
    const olk_lm *lm = sequence->lm;
    olk_sampling ours = OLK_SAMPLING_INIT;
    olk_error error;
    olk_status status = check_has_logits(sequence, token, &error);
    if (status == OLK_OK)
        status = olk_sized_read(&ours, sampling, &error);
    if (status == OLK_OK)
        status = olk_sampling_check(&ours, &error);
    if (status == OLK_OK && sequence->logits)
        status = olk_sample(sequence->logits, lm->source->config.vocabulary, &ours, sequence->length,
                            sequence->candidates, token, &error);
    if (status != OLK_OK)
        return olk_lm_raise(&(olk_origin){"olk_lm_sequence_sample", file, line}, lm->job, &error);
    return olk_broadcast_host_at(file, line, lm->job, token, sizeof *token, OLK_AXIS_WORLD,
                                 sequence->sampling_rank);
}
