/* The blocks of a language model. Each calls the family's forward pass, and hands the residual stream to the
 * next. Training, evaluation and generation all run these same three functions. */
#include <inttypes.h>

#include "models/language_model.h"

/* The results of a layer's block. */
enum {
    HIDDEN,
    PENDING
};

static olk_lm_call begin_call(olk_block *block, const olk_lm_block *own) {
    const olk_lm *lm = own->lm;
    return (olk_lm_call){
        .config = &lm->source->config,
        .layer = own->layer,
        .tokens = olk_block_field(block, OLK_FIELD_TOKENS),
        .positions = olk_block_field(block, OLK_FIELD_POSITIONS),
        .documents = olk_block_field(block, OLK_FIELD_DOCUMENTS),
        .job = lm->job,
        .block = block,
        .table = own->table,
        .parameters = own->parameters,
        .rope_frequencies = lm->rope_frequencies,
        .dropout = lm->options.dropout,
    };
}

static olk_lm_head_function *head_to_run(const olk_block *block, const olk_lm *lm) {
    const olk_lm_inference *inference = olk_block_argument(block);
    return inference ? inference->head : lm->options.head;
}

static olk_status check_batch(const olk_lm *lm, const olk_lm_call *call, olk_error *error) {
    olk_shape shape = olk_tensor_shape(call->tokens);
    if (shape.dims != 2)
        return olk_error_set(
            error, OLK_ERROR_ARGUMENT,
            "a language model's batch needs OLK_FIELD_TOKENS, with a row_shape of [sequence length]");
    if (head_to_run(call->block, lm) == olk_lm_default_head &&
        !olk_block_field(call->block, OLK_FIELD_LABELS))
        return olk_error_set(
            error, OLK_ERROR_ARGUMENT,
            "the cross-entropy head needs OLK_FIELD_LABELS, in the shape of OLK_FIELD_TOKENS");
    if (!call->config->uses_rope && !call->positions && shape.size[1] > call->config->context)
        return olk_error_set(error, OLK_ERROR_SHAPE,
                             "a sequence has %" PRId64 " tokens, and the model has learned only %" PRId64
                             " positions",
                             shape.size[1], call->config->context);
    return OLK_OK;
}

void olk_lm_embedding_block(olk_block *block, void *context) {
    const olk_lm_block *own = context;
    olk_lm_call call = begin_call(block, own);
    olk_error error;
    if (check_batch(own->lm, &call, &error) != OLK_OK) {
        olk_raise(call.job, &error);
        return;
    }
    olk_lm_residual residual = olk_lm_residual_start(&call, call.config->family->embed(&call));
    olk_block_return(block, residual.hidden);
}

/* Without a tape, a block's inputs are a large part of the peak memory, so inference passes on only one
 * tensor. */
static bool defers_additions(const olk_block *block, const olk_lm *lm) {
    return lm->defers_additions && !olk_block_argument(block);
}

static olk_lm_residual receive_residual(olk_block *block, const olk_lm_block *own) {
    olk_lm_residual residual = {.hidden = olk_block_input(block, HIDDEN)};
    bool follows_embedding = own->layer == 0;
    if (defers_additions(block, own->lm) && !follows_embedding)
        residual.pending = olk_block_input(block, PENDING);
    return residual;
}

void olk_lm_layer_block(olk_block *block, void *context) {
    const olk_lm_block *own = context;
    const olk_lm_inference *inference = olk_block_argument(block);
    olk_lm_call call = begin_call(block, own);
    if (inference && inference->kv_caches)
        call.kv_cache = &inference->kv_caches[own->layer];

    olk_lm_residual residual = receive_residual(block, own);
    call.config->family->layer(&call, &residual);
    if (defers_additions(block, own->lm)) {
        olk_block_return(block, residual.hidden);
        olk_block_return(block, residual.pending);
    } else {
        olk_block_return(block, olk_lm_residual_value(&residual));
    }
}

void olk_lm_head_block(olk_block *block, void *context) {
    const olk_lm_block *own = context;
    olk_lm_head_function *head = head_to_run(block, own->lm);
    if (!head)
        return;
    olk_lm_call call = begin_call(block, own);
    olk_lm_residual residual = receive_residual(block, own);
    olk_lm_output output = {.call = &call,
                            .hidden_states = call.config->family->final_norm(&call, &residual)};
    olk_block_return(block, head(block, &output, own->lm->options.head_context));
}
