/* `oarlock eval`: a model's mean loss over all of some data. */
#include <math.h>
#include <stdlib.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/progress.h"
#include "tools/cli/train/defaults.h"
#include "tools/cli/train/recovery.h"
#include "tools/cli/train/summary.h"

#define SECONDS_BETWEEN_NOTES 30

typedef struct evaluation {
    train_plan plan;
    bool as_json;
    failure_reporter reporter;
    double sum, targets;
} evaluation;

static olk_status read_options(evaluation *to, int count, const char **words, bool *helped,
                               olk_error *error) {
    static const char *const from_train[] = {"data",          "seq-len",   "truncate", "keep-line-ends",
                                             "chat-format",   "chat-date", "cache",    "micro-batch",
                                             "zero",          "tp",        "pp",       "recompute",
                                             "deterministic", "device",    "dtype",    "memory-limit",
                                             "threads",       "timeout",   NULL};
    train_options *options = &to->plan.options;
    const option table[] = {
        {"model", "DIR", "a Hugging Face folder", .path = &options->model},
        {"json", NULL, "print the result as one JSON object", .flag = &to->as_json},
    };
    olk_status status =
        train_options_parse_some(options, from_train, table, COUNT_OF(table), count, words, helped, error);
    options->no_shuffle = true;
    if (status == OLK_OK && !*helped && !options->model)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "--model is missing: name the folder to evaluate");
    return status;
}

/* A batch keeps all ranks busy, and changes no result. */
static int64_t batch_rows(const train_options *options, const olk_job *job) {
    int64_t rows =
        options->micro_batch * olk_job_ranks(job, OLK_AXIS_DATA) * MICRO_BATCHES_A_STAGE * options->pp;
    return rows < options->batch ? rows : options->batch;
}

static bool add_all_batches(evaluation *run, batch_reader *reader, olk_model *model, olk_error *error) {
    const train_plan *plan = &run->plan;
    double last_note = clock_seconds();
    for (int64_t first = 0; first < plan->total_rows; first += reader->rows) {
        if (clock_seconds() - last_note > SECONDS_BETWEEN_NOTES) {
            console_note("row %s of %s: loss %.4f so far", format_count(first).text,
                         format_count(plan->total_rows).text, run->sum / run->targets);
            last_note = clock_seconds();
        }
        recovery state = {.job = reader->job,
                          .output = run->reporter.output,
                          .reader = reader,
                          .memory_advice = plan->advice.for_step.text};
        while (batch_add_loss(reader, model, plan->data, first, plan->total_rows, &run->sum, &run->targets) !=
               OLK_OK)
            if (!recovery_try(&state, error))
                return false;
    }
    return true;
}

static olk_status print_result(const evaluation *run, olk_error *error) {
    double loss = run->sum / run->targets;
    if (!isfinite(loss))
        return olk_error_set(error, OLK_ERROR_NON_FINITE,
                             "the loss is not finite: check the model's weights");
    if (!run->as_json) {
        console_result("loss %.6f\nperplexity %.6g\ntokens %.0f", loss, exp(loss), run->targets);
        return OLK_OK;
    }
    console_json(json_pack("{so so sI}", "loss", json_from_real(loss), "perplexity",
                           json_from_real(exp(loss)), "tokens", (json_int_t)run->targets));
    return OLK_OK;
}

static bool passed(olk_job *job, olk_status vote, olk_error *error) {
    if (vote != OLK_OK)
        *error = *olk_job_error(job);
    return vote == OLK_OK;
}

static exit_status evaluate(evaluation *run, const train_session *session) {
    const train_options *options = &run->plan.options;
    olk_job *job = session->job;
    summary_print_plan(&run->plan);
    summary_print_session(&run->plan, session);
    olk_error error;
    batch_reader reader;
    batch_reader_open(&reader, job, batch_rows(options, job), options->micro_batch, options->seq_len);
    olk_model *model = olk_lm_model(session->lm);
    bool done = passed(job, olk_barrier(job, OLK_AXIS_WORLD), &error) &&
                add_all_batches(run, &reader, model, &error) &&
                passed(job, olk_model_check_replicas(model), &error) && print_result(run, &error) == OLK_OK;
    batch_reader_close(&reader);
    return done ? STATUS_DONE : failure_report(&run->reporter, &error);
}

static exit_status run_job(evaluation *run) {
    olk_error error;
    olk_job_options options = session_job_options(&run->plan.options);
    olk_job *job = olk_job_create(&options, &error);
    if (!job)
        return session_report_start(&run->reporter, &error, false);
    plan_fit_to_job(&run->plan, job);
    train_session session;
    exit_status status = session_open(&session, job, &run->plan, &error)
                             ? evaluate(run, &session)
                             : session_report_start(&run->reporter, &error, true);
    session_close(&session);
    return session_end_job(job, &run->plan, status, &run->reporter);
}

exit_status eval_command(world place, int count, const char **words) {
    train_output nowhere = output_for(NULL, place);
    evaluation run = {.plan.evaluates = true, .reporter = {.output = &nowhere, .place = place}};
    olk_error error;
    bool helped = false;
    bool parsed = read_options(&run, count, words, &helped, &error) == OLK_OK;
    exit_status status =
        helped ? STATUS_DONE : session_check_input(&run.plan, parsed ? NULL : &error, &run.reporter);
    if (status == STATUS_DONE && !helped)
        status = run_job(&run);
    plan_close(&run.plan);
    return status;
}
