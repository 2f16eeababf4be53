/* Runs the measurement and the health inspection, and turns both into findings. */
#include "tools/cli/topo/check.h"

#include <stdlib.h>

#include "tools/cli/common/benchmark_job.h"
#include "tools/cli/common/console.h"
#include "tools/cli/common/failure.h"
#include "tools/cli/common/startup.h"
#include "tools/cli/topo/check_verdict.h"
#include "tools/cli/topo/measure.h"
#include "util/values.h"

typedef struct examination {
    world place;
    const topo_options *options;
    json_t *result;
    findings found;
} examination;

olk_status topo_examine_refuses(const topo_options *options, olk_error *error) {
    if (options->input && (options->check || options->measure))
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "--%s needs the machine itself, and --input names only a description of one; "
                             "run it there, without --input",
                             options->check ? "check" : "measure");
    if (!options->check && (options->expected_gpus || options->expected_ports))
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "--expect-%s needs --check",
                             options->expected_gpus ? "gpus" : "ports");
    return OLK_OK;
}

static void note_comparisons(findings *found, const char *subject, const timing *timings, int count) {
    tally counts = tally_timings(timings, count);
    const struct {
        int count;
        olk_health_outcome outcome;
        const char *text;
    } ends[] = {
        {counts.healthy, OLK_HEALTH_PASSED, "kept up with their peers"},
        {counts.alone, OLK_HEALTH_SKIPPED, "had no peer to compare with"},
        {counts.disturbed, OLK_HEALTH_NOT_CHECKED, "seemed slow, but other processes took their cores"}};
    for (int i = 0; i < COUNT_OF(ends); i++) {
        long_text detail = {""};
        text_append(&detail, "%d of %d %s", ends[i].count, count, ends[i].text);
        if (ends[i].count > 0)
            findings_add(found, ends[i].outcome, NULL, "rate", subject, detail.text);
    }
}

static void note_measurement(examination *exam, const measurement *taken) {
    json_t *stragglers = measurement_stragglers(taken), *straggler;
    exam->found.lacked_memory |= !stragglers;
    if (exam->result)
        exam->found.lacked_memory |=
            json_object_set_new(exam->result, "measure", measurement_to_json(taken, stragglers)) != 0;
    else if (stragglers)
        measurement_print(taken, stragglers);

    note_comparisons(&exam->found, "of matmuls", taken->matmuls, taken->ranks);
    note_comparisons(&exam->found, "of pairs", taken->pairs, taken->pair_count);
    size_t index;
    json_array_foreach(stragglers, index, straggler) {
        const char *host, *subject, *detail;
        if (json_unpack(straggler, "{ss ss ss}", "host", &host, "subject", &subject, "detail", &detail) == 0)
            findings_add(&exam->found, OLK_HEALTH_FAULT, host, "rate", subject, detail);
    }
    json_decref(stragglers);
}

/* Under --check, a job that cannot run is just one more finding, and the inspection may then show why. */
static exit_status measure(examination *exam) {
    olk_job_options options = OLK_JOB_OPTIONS_INIT;
    options.device = exam->options->device;
    options.threads = (int)exam->options->threads;
    options.timeout = exam->options->timeout;
    olk_error error;
    olk_job *job = olk_job_create(&options, &error);
    bool started = job != NULL;
    measurement taken = {0};
    bool done = false;
    if (started) {
        bool measured = measurement_take(&taken, job);
        done = olk_job_destroy(job, &error) == OLK_OK && measured;
    }
    if (done)
        note_measurement(exam, &taken);
    measurement_free(&taken);
    if (done)
        return STATUS_DONE;
    if (error.fatal || !exam->options->check) {
        if (started)
            return report_failure(exam->place, &error);
        return report_start_failure(exam->place, &error);
    }
    bool broken = started && error.kind != OLK_ERROR_OUT_OF_MEMORY;
    findings_add(&exam->found, broken ? OLK_HEALTH_FAULT : OLK_HEALTH_NOT_CHECKED,
                 error.host[0] ? error.host : NULL, "rate", "", error.message);
    return STATUS_DONE;
}

static exit_status inspect(examination *exam) {
    olk_error error;
    olk_job *job = startup_begin(exam->options->timeout, &error);
    if (!job)
        return report_start_failure(exam->place, &error);
    olk_health_options options = OLK_HEALTH_OPTIONS_INIT;
    options.expected_gpus = (int)exam->options->expected_gpus;
    options.expected_ports = (int)exam->options->expected_ports;
    options.root = getenv("OARLOCK_HOST_ROOT");
    olk_health *health = olk_health_inspect(job, &options);
    const olk_health_finding *each;
    for (int index = 0; (each = olk_health_get(health, index)); index++)
        findings_add(&exam->found, each->outcome, each->host, each->check, each->subject, each->detail);
    olk_health_destroy(health);
    return benchmark_job_end(exam->place, job);
}

static exit_status check(examination *exam) {
    exit_status status = inspect(exam);
    if (status != STATUS_DONE)
        return status;
    status = findings_conclude(&exam->found);
    if (exam->result)
        exam->found.lacked_memory |= json_object_set(exam->result, "check", exam->found.object) != 0;
    else if (!exam->found.lacked_memory)
        findings_print(&exam->found);
    return status;
}

/* Measuring comes first, because an inspection leaves CUDA contexts on the other ranks' GPUs. */
exit_status topo_examine(world place, const topo_options *options, json_t *result) {
    examination exam = {.place = place, .options = options, .result = result, .found = findings_begin()};
    exit_status status = STATUS_DONE;
    if (options->measure || (options->check && place.ranks > 1))
        status = measure(&exam);
    else
        findings_add(&exam.found, OLK_HEALTH_SKIPPED, NULL, "rate", "",
                     "one rank has no peers to be timed against; start one for each GPU");
    if (status == STATUS_DONE && options->check)
        status = check(&exam);
    json_decref(exam.found.object);
    if (!exam.found.lacked_memory)
        return status;
    console_note("oarlock: the host has no memory left for the results");
    return STATUS_JOB_FAILED;
}
