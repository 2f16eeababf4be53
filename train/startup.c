#include "train/startup.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/core/arithmetic.h"
#include "runtime/fs/path.h"
#include "train/data/custom_data.h"
#include "train/events.h"
#include "train/layout/advice.h"
#include "train/options/config.h"
#include "train/output/failure.h"
#include "util/json.h"
#include "util/preflight.h"

olk_job *startup_create_job(train_run *run, const olk_job_options *options, olk_error *error) {
    olk_trainer *trainer = run->trainer;
    const olk_trainer_setup *setup = &trainer->setup;
    if (!setup->create_job) {
        /* This tells which rank is to report the failure, should there be no job. */
        if (olk_world_start(&trainer->rank, &trainer->ranks, error) != OLK_OK)
            return NULL;
        return olk_job_create(options, error);
    }
    olk_error_set(error, OLK_ERROR_USER, "the trainer's create_job returned no job");
    olk_job *job = setup->create_job(options, setup->context, error);
    if (job) {
        trainer->rank = olk_job_rank(job, OLK_AXIS_WORLD);
        trainer->ranks = olk_job_ranks(job, OLK_AXIS_WORLD);
    }
    return job;
}

olk_run_outcome startup_end_job(train_run *run, olk_job *job, olk_run_outcome outcome) {
    olk_error error;
    if (olk_job_destroy(job, &error) == OLK_OK)
        return outcome;
    /* A fatal error matters even after another, which rank 0 may have been in no state to report. */
    bool has_failed = outcome == OLK_RUN_FAILED || outcome == OLK_RUN_REFUSED;
    if (has_failed && (!error.fatal || run->trainer->error.fatal))
        return outcome;
    error.step = olk_min_i64(error.step, run->config.steps);
    return fail_run(run, &error);
}

void startup_check_options(train_run *run) {
    if (run->bad_options.kind != OLK_OK)
        return;
    if (!data_is_given(run))
        option_error(&run->bad_options, OLK_ERROR_ARGUMENT,
                     "{data} is missing: name the files of text, records or token ids");
    else
        config_check(run, &run->bad_options);
}

olk_run_outcome startup_preflight(train_run *run, input_opener *open_inputs) {
    bool has_options = run->bad_options.kind == OLK_OK;
    olk_job_options options = preflight_job_options(
        run->config.timeout, has_options ? config_job_options(&run->config).threads : 1);
    olk_error error, failure = run->bad_options;
    olk_job *preflight = startup_create_job(run, &options, &error);
    if (!preflight)
        return fail_to_start(run, &error);
    bool opened = has_options && open_inputs(run, preflight, &failure) == OLK_OK;
    if (has_options && !opened)
        spell_advice(&failure);
    preflight_verdict verdict = preflight_end(preflight, opened ? NULL : &failure, &error);
    if (verdict == PREFLIGHT_AGREED)
        return OLK_RUN_FINISHED;
    return verdict == PREFLIGHT_REFUSED ? refuse_run(run, &error) : fail_run(run, &error);
}

/* Takes over the reference to `settings`. */
static olk_status compare(olk_job *preflight, json_t *settings, olk_error *error) {
    olk_status status = preflight_compare(preflight, settings, error);
    json_decref(settings);
    return status;
}

/* Ranks that open different things would make different collective calls. */
static json_t *describe_request(const train_run *run) {
    json_t *sources = json_pack(
        "{sb sb sb sb}", spell_options("the use of {val_data}").text, run->config.val_data.count > 0,
        "the use of a model source", run->trainer->model.make != NULL, "the use of a batch source",
        run->trainer->data.read != NULL, "the use of a custom head", run->trainer->lm_options.head != NULL);
    return json_merge(options_to_json(&run->config, option_must_agree), sources);
}

olk_status startup_open_inputs(train_run *run, olk_job *preflight, olk_error *error) {
    if (run->data_provider->recall)
        run->data_provider->recall(run);
    if (compare(preflight, describe_request(run), error) != OLK_OK)
        return error->kind;
    if (config_resolve_gpu(run, error) != OLK_OK)
        return error->kind;
    if (run->model_provider->open(run, preflight, error) != OLK_OK)
        return error->kind;
    if (layout_check(run, olk_job_ranks(preflight, OLK_AXIS_WORLD), error) != OLK_OK)
        return error->kind;
    return run->data_provider->open(run, preflight, error);
}

/* Makes an empty file in `out`, or else in the nearest folder above it, so that `out` is not created. */
static olk_status create_probe(const char *out, olk_path *probe, olk_error *error) {
    olk_path folder;
    snprintf(folder.text, sizeof folder.text, "%s", out);
    struct stat about;
    while (lstat(folder.text, &about) != 0 && errno == ENOENT && strcmp(folder.text, ".") != 0)
        folder = olk_path_parent(folder.text);

    *probe = olk_path_in(folder.text, OLK_OWN_PREFIX "probe-XXXXXX");
    int descriptor = mkstemp(probe->text);
    if (descriptor < 0)
        return option_error(error, OLK_ERROR_IO, "{out} %.500s: cannot write in %.500s: %s", out, folder.text,
                            strerror(errno));
    close(descriptor);
    return OLK_OK;
}

/* A failure becomes the preflight job's error. */
static void check_out_is_shared(olk_job *preflight, const char *out) {
    olk_error error;
    olk_path probe = {""};
    bool creates = olk_job_rank(preflight, OLK_AXIS_WORLD) == 0;
    if (creates && create_probe(out, &probe, &error) != OLK_OK) {
        olk_raise(preflight, &error);
        return;
    }
    if (olk_broadcast_host(preflight, &probe, sizeof probe, OLK_AXIS_WORLD, 0) == OLK_OK &&
        access(probe.text, F_OK) != 0) {
        option_error(
            &error, OLK_ERROR_IO,
            "{out} %.900s is not the folder that rank 0 sees; put it on a file system that all ranks share",
            out);
        olk_raise(preflight, &error);
    }
    olk_barrier(preflight, OLK_AXIS_WORLD);
    if (creates)
        unlink(probe.text);
}

olk_status startup_compare_config(train_run *run, olk_job *preflight, olk_error *error) {
    if (compare(preflight, config_to_json(run, option_must_agree), error) != OLK_OK)
        return error->kind;
    if (run->config.out)
        check_out_is_shared(preflight, run->config.out);
    return OLK_OK;
}
