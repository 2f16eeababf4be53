#include "train/output/run_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/fs/atomic_write.h"
#include "train/options/config.h"
#include "train/output/ownership.h"
#include "util/clock.h"
#include "util/json.h"
#include "util/run_files.h"

#define HOST_BYTES 64

json_t *run_file_list_hosts(olk_job *job) {
    int ranks = olk_job_ranks(job, OLK_AXIS_WORLD);
    char(*names)[HOST_BYTES] = calloc((size_t)ranks, HOST_BYTES);
    if (!names) {
        olk_error error;
        olk_error_set(&error, OLK_ERROR_OUT_OF_MEMORY, "the host has no memory left for the hosts' names");
        olk_raise(job, &error);
        return NULL;
    }
    char own[HOST_BYTES] = "";
    gethostname(own, sizeof own - 1);
    json_t *hosts = NULL;
    if (olk_all_gather_host(job, own, names, sizeof own, OLK_AXIS_WORLD) == OLK_OK)
        hosts = json_array();
    for (int rank = 0; hosts && rank < ranks; rank++)
        json_array_append_new(hosts, json_from_bytes(names[rank]));
    free(names);
    return hosts;
}

static json_t *describe_run(const train_output *output, const olk_job *job) {
    olk_job_info info = OLK_JOB_INFO_INIT;
    olk_job_describe(job, &info);
    json_t *machine = json_pack("{si si ss so sO* so}", "ranks", olk_job_ranks(job, OLK_AXIS_WORLD),
                                "data_ranks", olk_job_ranks(job, OLK_AXIS_DATA), "version", olk_version(),
                                "device_name", json_from_bytes(info.device_name), "hosts", output->hosts,
                                "flops_per_token", json_from_real(output->run->model.flops_per_token));
    return json_merge(config_to_json(output->run, option_is_in_run_file), machine);
}

static json_t *describe_export(const train_output *output) {
    json_t *export = json_pack("{sb}", "exported", output->is_complete);
    if (!output->is_complete && output->finished_steps)
        export = json_merge(export, json_pack("{sI}", "exported_steps", (json_int_t)output->finished_steps));
    if (strcmp(output->model, MODEL_FOLDER) != 0)
        export = json_merge(export, json_pack("{ss}", "model_folder", output->model));
    return export;
}

olk_status run_file_write(const train_output *output, olk_job *job, olk_error *error) {
    json_t *document = json_merge(describe_run(output, job), describe_export(output));
    double deadline = clock_seconds() + DISK_PATIENCE_SECONDS;
    olk_status status;
    do
        status = olk_atomic_write_json(olk_path_in(output->run->config.out, RUN_FILE).text, NULL, document,
                                       JSON_DOCUMENT_STYLE, error);
    while (status == OLK_ERROR_IO && pause_until(deadline, job));
    json_decref(document);
    return status;
}

exported_model read_exported_model(const char *out) {
    json_t *settings =
        run_wrote_file(out, RUN_FILE) ? json_load_file(olk_path_in(out, RUN_FILE).text, 0, NULL) : NULL;
    const char *dtype = json_string_value(json_object_get(settings, "export_dtype"));
    const char *name = json_string_value(json_object_get(settings, "model_folder"));
    exported_model found = {.is_current = json_is_true(json_object_get(settings, "exported"))};
    found.steps =
        json_integer_value(json_object_get(settings, found.is_current ? "steps" : "exported_steps"));
    snprintf(found.dtype, sizeof found.dtype, "%s", dtype ? dtype : "");
    snprintf(found.name, sizeof found.name, "%s", name ? name : MODEL_FOLDER);
    json_decref(settings);
    return found;
}
