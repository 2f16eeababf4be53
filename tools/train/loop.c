#include "tools/train/loop.h"

#include <inttypes.h>

#include "tools/batches.h"
#include "tools/console.h"
#include "tools/progress.h"
#include "tools/values.h"

/* One bad batch can be skipped. This many in a row mean that the weights themselves have gone wrong. */
enum {
    MOST_NON_FINITE_STEPS = 5
};

typedef struct trainer {
    olk_job *job;
    olk_model *model;
    olk_optimizer *optimizer;
    const train_plan *plan;
    train_output *output;
    train_result *result;
    batch_reader reader;
    progress meter;
    int non_finite_steps; /* since the last update */
} trainer;

static olk_status record_update(trainer *run, const olk_step_info *info, double rate, double tokens_per_s) {
    run->non_finite_steps = 0;
    run->result->updates++;
    run->result->loss = info->loss;
    progress_step(&run->meter, info->step, info->loss, tokens_per_s);
    return output_add_metrics(
        run->output, run->job,
        json_pack("{sI so so so so sI}", "step", (json_int_t)info->step, "loss", json_from_real(info->loss),
                  "grad_norm", json_from_real(info->grad_norm), "lr", json_from_real(rate), "tokens_per_s",
                  json_from_real(tokens_per_s), "peak_bytes", (json_int_t)info->peak_bytes));
}

/* Ends the job over something that all ranks know, once rank 0 has recorded it. */
static olk_status give_up(trainer *run, int64_t step, olk_error *error) {
    error->step = step;
    if (run->output->writes)
        olk_raise(run->job, error);
    return olk_barrier(run->job, OLK_AXIS_WORLD);
}

static olk_status record_skip(trainer *run, const olk_step_info *info) {
    bool non_finite = info->outcome == OLK_STEP_NON_FINITE;
    console_note("warning: step %" PRId64 " was skipped: %s", info->step,
                 non_finite ? "its loss or a gradient is not finite" : "its batch has no targets");
    olk_status status =
        output_add_metrics(run->output, run->job,
                           json_pack("{ss sI ss}", "event", "skipped", "step", (json_int_t)info->step,
                                     "reason", non_finite ? "non_finite" : "no_targets"));
    run->non_finite_steps += non_finite;
    bool nothing_learned = info->step == run->plan->options.steps && run->result->updates == 0;
    if (status != OLK_OK || (run->non_finite_steps < MOST_NON_FINITE_STEPS && !nothing_learned))
        return status;

    olk_error error;
    if (run->non_finite_steps > 0)
        olk_error_set(&error, OLK_ERROR_NON_FINITE,
                      "the loss or a gradient was not finite in %s in a row; %s",
                      format_counted(run->non_finite_steps, "step").text,
                      run->result->updates > 0 ? "try a lower --lr or a longer --warmup"
                                               : "no step has succeeded, so check the model's weights");
    else
        olk_error_set(&error, OLK_ERROR_USER, "no step had any targets, so nothing was trained");
    return give_up(run, info->step, &error);
}

static olk_status take_step(trainer *run, int64_t step) {
    const train_plan *plan = run->plan;
    double started = clock_seconds();
    double rate = olk_schedule_rate(&plan->schedule, step);
    olk_optimizer_set_rate(run->optimizer, rate);
    olk_batch batch;
    if (batch_read(&run->reader, plan->data, (step - 1) * plan->options.batch, plan->total_rows, &batch) !=
            OLK_OK ||
        olk_forward_backward(run->model, &batch) != OLK_OK || olk_optimizer_step(run->optimizer) != OLK_OK)
        return olk_job_status(run->job);

    olk_step_info info = OLK_STEP_INFO_INIT;
    olk_optimizer_last_step(run->optimizer, &info);
    run->result->peak_bytes = info.peak_bytes;
    if (info.outcome != OLK_STEP_UPDATED)
        return record_skip(run, &info);
    return record_update(run, &info, rate,
                         (double)(batch.rows * plan->options.seq_len) / (clock_seconds() - started));
}

static bool validation_is_due(const train_plan *plan, int64_t step) {
    int64_t every = plan->options.eval_every;
    return plan->val_data && (step == plan->options.steps || (every > 0 && step % every == 0));
}

static olk_status validate(trainer *run, int64_t step) {
    const train_plan *plan = run->plan;
    double loss;
    olk_status status = batch_mean_loss(&run->reader, run->model, plan->val_data, plan->val_rows, &loss);
    if (status != OLK_OK)
        return status;
    run->result->val_loss = loss;
    console_note("validation after step %" PRId64 ": loss %.4f", step, loss);
    return output_add_metrics(run->output, run->job,
                              json_pack("{ss sI so sI}", "event", "eval", "step", (json_int_t)step,
                                        "val_loss", json_from_real(loss), "tokens",
                                        (json_int_t)plan->val_rows * plan->options.seq_len));
}

olk_status loop_run(olk_job *job, olk_model *model, olk_optimizer *optimizer, const train_plan *plan,
                    train_output *output, train_result *result) {
    const train_options *options = &plan->options;
    *result = (train_result){0};
    trainer run = {job,
                   model,
                   optimizer,
                   plan,
                   output,
                   result,
                   .meter = progress_start(options->progress, options->steps)};
    double started = clock_seconds();
    olk_status status =
        batch_reader_open(&run.reader, job, options->batch, options->micro_batch, options->seq_len);
    for (int64_t step = 1; status == OLK_OK && step <= options->steps; step++) {
        status = take_step(&run, step);
        if (status == OLK_OK && validation_is_due(plan, step))
            status = validate(&run, step);
    }
    batch_reader_close(&run.reader);
    result->seconds = clock_seconds() - started;
    return status;
}
