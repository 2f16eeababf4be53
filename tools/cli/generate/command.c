/* `oarlock generate`: check the request, load the model frozen, and sample. */
#include "runtime/core/error.h"
#include "tools/cli/common/console.h"
#include "tools/cli/common/failure.h"
#include "tools/cli/common/startup.h"
#include "tools/cli/generate/answer.h"
#include "util/values.h"

static void print_warnings(const generate_request *request) {
    const olk_lm_info *model = &request->model;
    if (model->random_weights)
        console_note("warning: %s has no weights, so they are random", model->folder);
    console_dropped_bytes("--prompt", request->prompt.dropped_bytes);
}

/* Returns what ended the text, or NULL with the job's error. */
static const char *sample_tokens(olk_job *job, olk_lm_sequence *sequence, answer *out) {
    const generate_request *request = out->request;
    const generate_options *options = &request->options;
    olk_sampling sampling = OLK_SAMPLING_INIT;
    sampling.temperature = options->temperature;
    sampling.top_k = options->top_k;
    sampling.top_p = options->top_p;
    sampling.seed = (uint64_t)options->seed;
    olk_status status = olk_lm_sequence_append(sequence, request->prompt.data, request->prompt.count);
    while (status == OLK_OK) {
        int32_t token;
        if (olk_lm_sequence_sample(sequence, &sampling, &token) != OLK_OK)
            return NULL;
        olk_error error;
        if (answer_add(out, token, &error) != OLK_OK) {
            olk_raise(job, &error);
            return NULL;
        }
        if (out->ended)
            return "end";
        if (out->ids.count == options->tokens)
            return "tokens";
        if (request->model.context_is_limit &&
            request->prompt.count + out->ids.count > request->model.context)
            return "context";
        status = olk_lm_sequence_append(sequence, &token, 1);
    }
    return NULL;
}

static void note_context(const answer *out) {
    const olk_lm_info *model = &out->request->model;
    /* The last token is drawn, but never read. */
    int64_t read = out->request->prompt.count + out->ids.count - 1;
    if (model->context_is_limit && read == model->context && out->ids.count < out->request->options.tokens)
        console_note("warning: the text has filled the model's %s",
                     format_counted(model->context, "position").text);
    else if (read > model->context)
        console_note(
            "warning: the text has outgrown the model's context of %s, past which it may make less sense",
            format_counted(model->context, "token").text);
}

/* A failure becomes the job's. */
static void generate(olk_job *job, olk_lm *lm, const generate_request *request) {
    answer out;
    olk_error error;
    if (answer_open(&out, request, &error) != OLK_OK)
        olk_raise(job, &error);
    olk_lm_sequence *sequence = olk_lm_sequence_create(lm);
    const char *stop = sample_tokens(job, sequence, &out);
    if (stop && answer_finish(&out, stop, &error) != OLK_OK)
        olk_raise(job, &error);
    else if (stop)
        note_context(&out);
    else if (out.ids.count > 0 && !request->options.json)
        console_result("%s", "");
    olk_lm_sequence_destroy(sequence);
    answer_close(&out);
}

/* Pipeline stages divide the weights among the ranks, and change no bit of the result. Any ranks beyond one
 * pipeline are idle. */
static int count_stages(const generate_request *request, world place) {
    int groups = place.ranks / (int)request->options.tp, stages = groups;
    while (stages > request->model.layers || groups % stages != 0)
        stages--;
    return stages;
}

static olk_lm *load_model(olk_job *job, const generate_request *request) {
    olk_job_info info = OLK_JOB_INFO_INIT;
    olk_job_describe(job, &info);
    olk_lm_options options = OLK_LM_OPTIONS_INIT;
    options.dtype = info.fast_bf16 ? OLK_BF16 : OLK_F32;
    if (request->options.dtype >= 0)
        options.dtype = request->options.dtype;
    options.frozen = true;
    console_warnings(olk_job_seating(job));
    return olk_lm_create(job, request->source, &options);
}

static exit_status run_job(const generate_request *request, world place) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = request->options.device;
    options.threads = (int)request->options.threads;
    options.memory_limit = request->options.memory_limit;
    options.tensor_ranks = (int)request->options.tp;
    options.pipeline_ranks = count_stages(request, place);
    options.timeout = request->options.timeout;
    olk_error error;
    olk_job *job = olk_job_create(&options, &error);
    if (!job)
        return report_start_failure(place, &error);
    print_warnings(request);
    olk_lm *lm = load_model(job, request);
    bool loaded = lm != NULL;
    if (loaded)
        generate(job, lm, request);
    console_job_warnings(job, 0);
    olk_lm_destroy(lm);
    if (olk_job_destroy(job, &error) == OLK_OK)
        return STATUS_DONE;
    return loaded ? report_failure(place, &error) : report_load_failure(place, &error);
}

/* `problem` has why this rank could not read its options, unless they were `parsed`. */
static exit_status check_request(generate_request *request, bool parsed, olk_error *problem, world place) {
    olk_error error;
    int64_t threads = parsed ? request->options.threads : 1;
    olk_job *preflight = startup_begin_with_threads(request->options.timeout, threads, &error);
    if (!preflight)
        return report_start_failure(place, &error);
    startup_findings findings = {0};
    if (parsed && request_open(request, place, preflight, problem) == OLK_OK) {
        findings.settings = request_to_json(request);
        if (!findings.settings)
            olk_error_no_host_memory(problem);
    }
    findings.failure = findings.settings ? NULL : problem;
    exit_status status = startup_agree(preflight, &findings, &error);
    json_decref(findings.settings);
    return status == STATUS_JOB_FAILED ? report_failure(place, &error) : status;
}

exit_status generate_command(world place, int count, const char **words) {
    generate_request request = {0};
    olk_error problem;
    bool helped = false;
    bool parsed = request_parse(&request, count, words, &helped, &problem) == OLK_OK;
    exit_status status = helped ? STATUS_DONE : check_request(&request, parsed, &problem, place);
    if (status == STATUS_DONE && !helped)
        status = run_job(&request, place);
    request_close(&request);
    return status;
}
