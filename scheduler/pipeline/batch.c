/* The public calls that run a batch through a model's blocks: to train, for its outputs, or for its loss. */
#include "comm/comm.h"
#include "ops/autograd/backward.h"
#include "ops/autograd/training.h"
#include "ops/op.h"
#include "scheduler/model/replicas.h"
#include "scheduler/pipeline/pipeline.h"

static bool accept_batch(olk_call *call, const olk_model *model, const olk_batch *batch,
                         olk_local_batch *local) {
    return olk_batch_split(call, model, batch, local) && olk_batch_check_data(call, local);
}

olk_status olk_forward_backward_at(OLK_SITE, olk_model *model, const olk_batch *batch) {
    olk_call call = OLK_MODEL_CALL(model, "olk_forward_backward");
    olk_local_batch local;
    if (!accept_batch(&call, model, batch, &local))
        return olk_call_status(&call);
    call.job->step.has_begun = true;
    if (call.job->tape.modes.no_grad || call.job->tape.modes.inference)
        olk_fail(&call, OLK_ERROR_AUTOGRAD,
                 "gradients are off until olk_%s_end; olk_evaluate runs a batch without them",
                 call.job->tape.modes.no_grad ? "no_grad" : "inference");
    if (model->gradients_reduced)
        olk_fail(
            &call, OLK_ERROR_ARGUMENT,
            "this step has had its batch: call olk_optimizer_step first, and accumulate with micro_rows");
    olk_pipeline_train(&call, model, &local, NULL);
    return olk_call_status(&call);
}

/* A forward-only run ends in a vote, a reduction over all ranks that succeeds everywhere or nowhere. Each
 * rank waits for its device first, so that a kernel's failure counts too. This is not olk_commit, after which
 * olk_append would have to copy a KV cache for each token in place of extending it. */
olk_status olk_forward_at(OLK_SITE, olk_model *model, const olk_batch *batch, void *block_argument,
                          olk_block_function *receive, void *context) {
    olk_call call = OLK_MODEL_CALL(model, "olk_forward");
    olk_local_batch local;
    if (!accept_batch(&call, model, batch, &local))
        return olk_call_status(&call);
    olk_phase outer = olk_phase_begin(&call, OLK_PHASE_EVALUATING, -1);
    olk_replicas_check_new_weights(&call, model);
    const olk_forward_request request = {
        .receive = receive, .receive_context = context, .block_argument = block_argument};
    olk_pipeline_forward(&call, model, &local, &request);
    bool passed = olk_synchronise(&call) && olk_host_barrier(&call, OLK_AXIS_WORLD);
    olk_phase_end(&call, outer);
    return olk_vote_status(&call, passed);
}

typedef struct evaluation {
    const olk_call *call;
    const olk_model *model;
    olk_value totals; /* of this rank's micro-batches, on the device */
} evaluation;

static void add_loss(olk_block *receiver, void *context) {
    evaluation *run = context;
    const olk_activations *outputs = olk_block_inputs(receiver);
    if (olk_check_outputs_are_loss(run->model, outputs))
        olk_add_to_totals(run->call, &run->totals, &outputs->values[0]);
}

/* A forward-only run whose receiver adds up the losses, and whose vote is their sum over the ranks. */
olk_status olk_evaluate_at(OLK_SITE, olk_model *model, const olk_batch *batch, double *sum, double *count) {
    olk_call call = OLK_MODEL_CALL(model, "olk_evaluate");
    olk_local_batch local;
    if (!accept_batch(&call, model, batch, &local) || !olk_check_present(&call, sum, "sum") ||
        !olk_check_present(&call, count, "count"))
        return olk_call_status(&call);
    olk_phase outer = olk_phase_begin(&call, OLK_PHASE_EVALUATING, -1);
    olk_replicas_check_new_weights(&call, model);
    evaluation run = {.call = &call, .model = model};
    olk_ensure_totals(&call, &run.totals);
    olk_pipeline_forward(&call, model, &local,
                         &(olk_forward_request){.receive = add_loss, .receive_context = &run});

    double totals[OLK_TOTALS];
    bool passed = olk_value_to_host(&call, run.totals, totals, OLK_F64) &&
                  olk_host_reduce(&call, OLK_AXIS_WORLD, totals, OLK_F64, OLK_TOTALS, OLK_SUM);
    if (passed) {
        *sum = totals[OLK_TOTAL_LOSS];
        *count = totals[OLK_TOTAL_COUNT];
    }
    olk_value_release(call.job, &run.totals);
    olk_phase_end(&call, outer);
    return olk_vote_status(&call, passed);
}
