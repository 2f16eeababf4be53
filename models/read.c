/* olk_lm_read: a forward-only run whose head gives log-probabilities, hidden states or logits for
 * the host. */
#include <inttypes.h>

#include "models/language_model.h"
#include "oarlock/collectives.h"
#include "runtime/core/sized.h"

static olk_tensor *log_probs_head(olk_block *block, olk_lm_output *output, void *context) {
    (void)context;
    return olk_lm_log_probs(output, olk_block_field(block, OLK_FIELD_LABELS));
}

static olk_tensor *hidden_states_head(olk_block *block, olk_lm_output *output, void *context) {
    (void)block, (void)context;
    return olk_lm_hidden_states(output);
}

static olk_tensor *logits_head(olk_block *block, olk_lm_output *output, void *context) {
    (void)block, (void)context;
    return olk_lm_logits(output);
}

typedef struct reading {
    olk_lm_inference inference;
    float *values;          /* of this rank's sequences */
    int64_t first_sequence; /* the index of the first of those in the global batch */
    int64_t per_token;      /* how many values each token has */
} reading;

static olk_status choose_head(const olk_lm_config *config, olk_lm_quantity quantity, reading *read,
                              olk_error *error) {
    switch (quantity) {
    case OLK_LM_LOG_PROBS:
        read->inference.head = log_probs_head;
        read->per_token = 1;
        return OLK_OK;
    case OLK_LM_HIDDEN_STATES:
        read->inference.head = hidden_states_head;
        read->per_token = config->hidden_size;
        return OLK_OK;
    case OLK_LM_LOGITS:
        read->inference.head = logits_head;
        read->per_token = config->vocabulary;
        return OLK_OK;
    }
    return olk_error_set(
        error, OLK_ERROR_ARGUMENT,
        "the quantity is %d; it must be OLK_LM_LOG_PROBS, OLK_LM_HIDDEN_STATES or OLK_LM_LOGITS",
        (int)quantity);
}

static olk_status check_count(int64_t sequences, int64_t tokens, const reading *read, int64_t count,
                              olk_error *error) {
    int64_t all_tokens = 0, needed = 0;
    bool overflows = __builtin_mul_overflow(sequences, tokens, &all_tokens);
    overflows |= __builtin_mul_overflow(all_tokens, read->per_token, &needed);
    if (overflows || count != needed)
        return olk_error_set(error, OLK_ERROR_SHAPE,
                             "the count is %" PRId64 ", but must be this rank's %" PRId64
                             " sequences x %" PRId64 " tokens x %" PRId64 " values for each token",
                             count, sequences, tokens, read->per_token);
    if (count > 0 && !read->values)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "values is NULL");
    return OLK_OK;
}

/* olk_forward checks the rest of the batch. */
static olk_status begin_reading(const olk_lm *lm, const olk_batch *given, olk_lm_quantity quantity,
                                int64_t count, reading *read, olk_error *error) {
    olk_batch batch = OLK_BATCH_INIT;
    olk_status status = olk_sized_read(&batch, given, error);
    if (status == OLK_OK)
        status = choose_head(&lm->source->config, quantity, read, error);
    if (status != OLK_OK)
        return status;
    const olk_field *tokens = &batch.fields[OLK_FIELD_TOKENS];
    if (batch.rows < 0 || !tokens->present || tokens->row_shape.dims != 1)
        return olk_error_set(
            error, OLK_ERROR_ARGUMENT,
            "a batch is needed with 0 or more sequences, and with OLK_FIELD_TOKENS whose row_shape "
            "is [sequence length]");
    if (quantity == OLK_LM_LOG_PROBS && !batch.fields[OLK_FIELD_LABELS].present)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "log-probabilities need OLK_FIELD_LABELS, in the shape of OLK_FIELD_TOKENS");
    int64_t sequences;
    olk_job_share(lm->job, batch.rows, &read->first_sequence, &sequences);
    return check_count(sequences, tokens->row_shape.size[0], read, count, error);
}

/* Runs on the last pipeline stage, for each micro-batch. */
static void copy_to_host(olk_block *block, void *context) {
    const reading *read = context;
    olk_tensor *result = olk_redistribute(olk_block_input(block, 0), OLK_AXIS_TENSOR, OLK_LM_REPLICATED);
    olk_shape shape = olk_tensor_shape(result);
    int64_t per_sequence = shape.size[1] * read->per_token;
    int64_t count = shape.size[0] * per_sequence;
    int64_t earlier_sequences = olk_block_first_row(block) - read->first_sequence;
    if (count > 0)
        olk_tensor_read(result, read->values + earlier_sequences * per_sequence, OLK_F32, count);
}

olk_status olk_lm_read_at(OLK_SITE, olk_lm *lm, const olk_batch *batch, olk_lm_quantity quantity,
                          float *values, int64_t count) {
    if (!lm)
        return OLK_ERROR_ARGUMENT;
    reading read = {.values = values};
    olk_error error;
    if (begin_reading(lm, batch, quantity, count, &read, &error) != OLK_OK)
        return olk_lm_raise(&(olk_origin){"olk_lm_read", file, line}, lm->job, &error);

    olk_status status = olk_forward_at(file, line, lm->model, batch, &read.inference, copy_to_host, &read);
    int last_stage = olk_job_ranks(lm->job, OLK_AXIS_PIPELINE) - 1;
    if (status != OLK_OK || last_stage == 0)
        return status;
    if (count > 0)
        olk_broadcast_host_at(file, line, lm->job, values, count * (int64_t)sizeof *values, OLK_AXIS_PIPELINE,
                              last_stage);
    return olk_barrier_at(file, line, lm->job, OLK_AXIS_WORLD);
}
