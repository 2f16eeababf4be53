#include "train/output/summary.h"

#include <inttypes.h>
#include <math.h>

#include "runtime/core/arithmetic.h"
#include "train/layout/advice.h"
#include "train/loop/stop.h"
#include "train/options/defaults.h"
#include "util/clock.h"

/* So many samples of a source, in tokens if they have any. */
static short_text format_amount(const train_run *run, const sample_source *source, int64_t samples) {
    return format_counted(llround(tokens_in(source, samples)), run_has_sequences(run) ? "token" : "sample");
}

void summary_log_validation_schedule(const train_run *run) {
    short_text amount = format_amount(run, &run->val_data, run->val_samples);
    if (run->config.eval_every > 0)
        SUMMARY_LINE("", "%s of it at the start, every %s, and at the end", amount.text,
                     format_counted(run->config.eval_every, "step").text);
    else
        SUMMARY_LINE("", "%s of it at the start and at the end", amount.text);
}

void summary_log_inputs(const train_run *run) {
    log_info("oarlock %s", olk_version());
    run->model_provider->summarise(run);
    run->data_provider->summarise(run);
}

void summary_log_recipe(const train_run *run) {
    const train_options *config = &run->config;
    summary_log_inputs(run);
    long_text batch = {""}, optimizer = {""};
    text_append(&batch, "%s", run_format_samples(run, config->batch).text);
    if (run_has_sequences(run))
        text_append(&batch, " of %s", format_counted(config->seq_len, "token").text);
    SUMMARY_LINE("batch", "%s, %s", batch.text, config->shuffle ? "shuffled" : "in order");
    double epochs = (double)run->total_samples / (double)run->data.samples;
    SUMMARY_LINE("length", "%s, %s, %.3g %s", format_counted(config->steps, "step").text,
                 format_amount(run, &run->data, run->total_samples).text, epochs,
                 epochs == 1 ? "epoch" : "epochs");
    text_append(&optimizer, "%s", optimizer_names[config->optimizer]);
    if (config->momentum > 0)
        text_append(&optimizer, ", momentum %g", config->momentum);
    SUMMARY_LINE("optimizer", "%s, weight decay %g, clip %g, dropout %g, seed %" PRId64, optimizer.text,
                 config->weight_decay, config->clip, config->dropout, config->seed);
    SUMMARY_LINE("schedule", "%s, lr %g, min-lr %g, warm-up %s", schedule_names[config->schedule], config->lr,
                 config->min_lr, format_counted(config->warmup, "step").text);
}

static void log_machine(const train_options *config, const olk_job *job) {
    olk_job_info info = OLK_JOB_INFO_INIT;
    olk_job_describe(job, &info);
    SUMMARY_LINE("device", "%s (%s), %s%s, %s a rank", device_names[config->device], info.device_name,
                 olk_dtype_name(config->dtype), config->deterministic ? ", deterministic" : "",
                 format_counted(config->threads, "thread").text);
    SUMMARY_LINE("job", "%s on %s, timeout %g s",
                 format_counted(olk_job_ranks(job, OLK_AXIS_WORLD), "rank").text,
                 format_counted(info.hosts, "host").text, config->timeout);
}

static void log_layout(const train_session *session) {
    const train_run *run = session->run;
    const olk_parallel_config *parallel = &run->config.parallel;
    SUMMARY_LINE("layout", "dp %d, zero %d, tp %d, pp %d, %s, micro-batch %s",
                 olk_job_ranks(session->job, OLK_AXIS_DATA), parallel->zero, parallel->tp, parallel->pp,
                 parallel->recompute ? "recompute" : "no recompute",
                 run_format_samples(run, parallel->micro_batch).text);
    if (!session->model || parallel->pp == 1)
        return;
    for (int stage = 0; stage < parallel->pp; stage++)
        SUMMARY_LINE("", "stage %d: %s", stage,
                     run->model_provider->describe_stage(run, session->model, stage).text);
}

static void log_memory(const train_session *session) {
    const train_run *run = session->run;
    if (session->model)
        SUMMARY_LINE("memory", "at most %s a rank before activations, limit %s",
                     format_size(session->resting_bytes).text, format_size(run->config.memory_limit).text);
    else
        SUMMARY_LINE("memory", "limit %s", format_size(run->config.memory_limit).text);
    const olk_memory_split *split = &run->estimate.split;
    if (run->estimate.peak_bytes > 0)
        SUMMARY_LINE("", "planned peak %s: weights %s, gradients %s, optimizer %s, activations %s",
                     format_size(run->estimate.peak_bytes).text, format_size(split->weights).text,
                     format_size(split->gradients).text, format_size(split->optimizer).text,
                     format_size(split->activations).text);
}

static void log_saving(const train_run *run) {
    const train_options *config = &run->config;
    if (run->model.exports)
        SUMMARY_LINE("out", "%s, with the model in %s", config->out, olk_dtype_name(config->export_dtype));
    else
        SUMMARY_LINE("out", "%s", config->out);
    const char *best = run_validates(run) ? " and the best" : "";
    short_text interval = config->save_every == UNSET ? format_counted(SECONDS_BETWEEN_SAVES / 60, "minute")
                                                      : format_counted(config->save_every, "step");
    const char *occasion = run->model.has_callers_weights ? "at the end" : "on stopping early";
    if (config->save_every == 0)
        SUMMARY_LINE("saving", "a checkpoint only %s%s", occasion, best);
    else
        SUMMARY_LINE("saving", "every %s and at the end, keeping %" PRId64 "%s", interval.text, config->keep,
                     best);

    double seconds_left = stop_deadline(run) - clock_seconds();
    if (isfinite(seconds_left))
        SUMMARY_LINE("", "stopping within %s", format_duration(fmax(0, seconds_left)).text);
    const char *cause = config->max_time != UNSET
                            ? "the start-up took all of {max_time}"
                            : "the time in SLURM_JOB_END_TIME has passed ({max_time} overrides it)";
    if (seconds_left < 0)
        log_warning("%s, so the run stops as soon as it has got a little further", spell_options(cause).text);
}

static void warn_of_inputs(const train_session *session) {
    const train_run *run = session->run;
    const olk_seating *affinity = olk_job_seating(session->job);
    for (int i = 0; olk_seating_warning(affinity, i); i++)
        log_warning("%s", olk_seating_warning(affinity, i));
    if (run->data_provider->warn)
        run->data_provider->warn(run);
    if (run->model_provider->warn)
        run->model_provider->warn(run);
}

/* `read` is how many samples the run takes of the source. */
static void note_unread(const train_run *run, const char *reason, const sample_source *source, int64_t read) {
    int64_t unread = source->samples - read;
    if (unread <= 0)
        return;
    long_text tokens = {""};
    if (run_has_sequences(run))
        text_append(&tokens, ", which is about %s", format_amount(run, source, unread).text);
    log_note("%s leaves %s of the %s unread%s", spell_options(reason).text, format_count(unread).text,
             run_format_samples(run, source->samples).text, tokens.text);
}

static void warn_of_recipe(const train_session *session) {
    const train_run *run = session->run;
    const train_options *config = &run->config;
    if (config->out) {
        note_unread(run, "the run is shorter than an epoch, and", &run->data, run->total_samples);
        note_unread(run, "in each validation, {eval_tokens}", &run->val_data, run->val_samples);
    }
    if (run->model_provider->warn_of_recipe)
        run->model_provider->warn_of_recipe(run);
    idleness idle = layout_idleness(run, config->parallel, olk_job_ranks(session->job, OLK_AXIS_WORLD));
    for (int axis = 0; axis < COUNT_OF(idle.along); axis++)
        if (idle.along[axis].text[0])
            log_warning("%s", idle.along[axis].text);
    if (config->warmup > config->steps)
        log_warning("{warmup} %" PRId64 " outlasts the run, so the rate never reaches %g", config->warmup,
                    config->lr);
}

void summary_log_job(const train_session *session) {
    log_machine(&session->run->config, session->job);
    log_layout(session);
    log_memory(session);
    if (session->run->config.out)
        log_saving(session->run);
    warn_of_inputs(session);
}

void summary_log_training_job(const train_session *session) {
    summary_log_job(session);
    warn_of_recipe(session);
}

olk_status summary_log_dry_run(const train_run *run, olk_job *job, olk_error *error) {
    summary_log_recipe(run);
    summary_log_training_job(&(train_session){.run = run, .job = job});
    return run->data_provider->preview ? run->data_provider->preview(run, error) : OLK_OK;
}
