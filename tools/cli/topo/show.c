/* Collects the description of each host, from a file or from the running ranks, and presents them. */
#include "tools/cli/topo/show.h"

#include <stdlib.h>
#include <string.h>

#include "tools/cli/common/console.h"
#include "tools/cli/topo/facts.h"
#include "tools/cli/topo/svg.h"
#include "tools/cli/topo/text.h"
#include "util/files.h"
#include "util/json.h"

/* Both members are JSON arrays. */
typedef struct host_report {
    json_t *hosts, *warnings;
} host_report;

static olk_status no_memory(olk_error *error) {
    return olk_error_set(error, OLK_ERROR_OUT_OF_MEMORY,
                         "the host has no memory left to describe the machine");
}

static void note_warnings(host_report *found, const olk_seating *seating) {
    for (int i = 0; olk_seating_warning(seating, i); i++)
        json_array_append_new(found->warnings, json_from_bytes(olk_seating_warning(seating, i)));
}

static olk_seating *assign_as_asked(const olk_topology *topology, const topo_options *options,
                                    olk_error *error) {
    olk_topology_info info = OLK_TOPOLOGY_INFO_INIT;
    olk_topology_describe(topology, &info);
    if (options->device == OLK_DEVICE_CUDA && info.cuda_gpus == 0) {
        olk_error_set(error, OLK_ERROR_ARGUMENT, "--device cuda: the machine has no GPU of NVIDIA's");
        return NULL;
    }
    olk_seating_options asked = OLK_SEATING_OPTIONS_INIT;
    asked.ranks = (int)options->ranks;
    asked.tensor_ranks = (int)options->tensor_ranks;
    asked.threads = (int)options->threads;
    asked.visible_gpus = getenv("CUDA_VISIBLE_DEVICES");
    asked.without_gpus = options->device == OLK_DEVICE_CPU;
    return olk_seating_create(topology, &asked, error);
}

/* Describes one machine, with the affinities that --ranks ranks would have there. */
static olk_status describe_machine(const topo_options *options, host_report *found, olk_error *error) {
    if (options->ranks == 0 && options->tensor_ranks > 1)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "--tp with --input needs --ranks");
    olk_topology *topology = olk_topology_open(options->input, error);
    olk_seating *seating = topology && options->ranks ? assign_as_asked(topology, options, error) : NULL;
    olk_status status = topology && (seating || !options->ranks) ? OLK_OK : error->kind;
    if (status == OLK_OK && json_array_append_new(found->hosts, facts_of_host(topology, seating)) != 0)
        status = no_memory(error);
    note_warnings(found, seating);
    olk_seating_destroy(seating);
    olk_topology_close(topology);
    return status;
}

/* Falls back to cpu if the GPUs cannot be used, since such a machine is the one that most needs
 * describing. */
static olk_seating *survey(olk_job *job, const topo_options *options, host_report *found) {
    olk_job_options asked = OLK_JOB_OPTIONS_INIT;
    asked.device = options->device;
    asked.threads = (int)options->threads;
    olk_seating *seating = olk_job_survey(job, &asked);
    if (olk_barrier(job, OLK_AXIS_WORLD) == OLK_OK)
        return seating;
    olk_seating_destroy(seating);
    long_text warning = {0};
    const olk_error *cause = olk_job_error(job);
    text_append(&warning,
                "a job would not start, so the ranks are shown as with --device cpu: rank %d (%s): %s",
                cause->rank, cause->host, cause->message);
    json_array_append_new(found->warnings, json_from_bytes(warning.text));
    asked.device = OLK_DEVICE_CPU;
    return olk_recover(job, NULL) == OLK_OK ? olk_job_survey(job, &asked) : NULL;
}

/* On a host's first rank this returns the host as JSON text, which the caller frees. On other ranks it
 * returns NULL. */
static char *describe_own_host(olk_job *job, const olk_seating *seating) {
    if (!seating || olk_seating_seat(seating, 0)->rank != olk_job_rank(job, OLK_AXIS_WORLD))
        return NULL;
    olk_error error;
    olk_topology *topology = olk_topology_open(NULL, &error);
    json_t *facts = topology ? facts_of_host(topology, seating) : NULL;
    char *text = json_dumps(facts, JSON_COMPACT);
    if (topology && !text)
        no_memory(&error);
    if (!text)
        olk_raise(job, &error);
    json_decref(facts);
    olk_topology_close(topology);
    return text;
}

/* Broadcasts one host's text from `root`. Returns false only if memory runs out. */
static bool broadcast_host(olk_job *job, int root, char *own, int64_t bytes, json_t *hosts) {
    bool is_mine = root == olk_job_rank(job, OLK_AXIS_WORLD);
    char *text = is_mine ? own : malloc(bytes);
    if (!text)
        return false;
    bool had_memory = true;
    if (olk_broadcast_host(job, text, bytes, OLK_AXIS_WORLD, root) == OLK_OK && console_prints())
        had_memory = json_array_append_new(hosts, json_loadb(text, bytes, 0, NULL)) == 0;
    if (!is_mine)
        free(text);
    return had_memory;
}

/* Only the rank that prints keeps the hosts. */
static void collect_hosts(olk_job *job, char *own, json_t *hosts) {
    int ranks = olk_job_ranks(job, OLK_AXIS_WORLD);
    int64_t *lengths = calloc(ranks, sizeof *lengths);
    bool had_memory = lengths;
    int64_t length = own ? (int64_t)strlen(own) : 0;
    if (lengths)
        olk_all_gather_host(job, &length, lengths, sizeof length, OLK_AXIS_WORLD);
    for (int root = 0; had_memory && root < ranks; root++)
        if (lengths[root] > 0)
            had_memory = broadcast_host(job, root, own, lengths[root], hosts);
    free(lengths);
    if (!had_memory) {
        olk_error error;
        no_memory(&error);
        olk_raise(job, &error);
    }
}

/* Describes every host of the launch, with the ranks that are really there. */
static olk_status describe_launch(const topo_options *options, host_report *found, olk_error *error) {
    olk_job_options job_options = OLK_JOB_OPTIONS_INIT;
    job_options.device = OLK_DEVICE_CPU;
    job_options.threads = 1;
    job_options.keep_binding = true;
    job_options.tensor_ranks = (int)options->tensor_ranks;
    job_options.timeout = options->timeout;
    olk_job *job = olk_job_create(&job_options, error);
    if (!job)
        return error->kind;
    olk_seating *seating = survey(job, options, found);
    note_warnings(found, seating);
    char *own = describe_own_host(job, seating);
    collect_hosts(job, own, found->hosts);
    free(own);
    olk_seating_destroy(seating);
    return olk_job_destroy(job, error);
}

static json_t *ranks_in_order(const json_t *hosts) {
    json_t *ranks = json_array(), *host, *affinity;
    size_t index, i;
    json_array_foreach(hosts, index, host) {
        json_array_foreach(json_object_get(host, "affinities"), i, affinity) {
            size_t rank = (size_t)number_at(affinity, "rank");
            while (json_array_size(ranks) <= rank && json_array_append_new(ranks, json_null()) == 0)
                continue;
            json_array_set(ranks, rank, affinity);
        }
    }
    return ranks;
}

/* The first host's machine is at the top level of the result, and the machine of each kind is in `hosts`. */
static bool fill_result(json_t *result, const host_report *found, const json_t *kinds) {
    json_t *first = json_array_get(found->hosts, 0), *folded = json_array(), *kind, *host;
    size_t index, i;
    int failed = json_object_set(result, "host", json_object_get(first, "host")) |
                 json_object_update(result, json_object_get(first, "machine"));
    json_array_foreach(kinds, index, kind) {
        json_t *names = json_array(), *entry = json_pack("{so}", "names", names);
        json_array_foreach(kind, i, host) {
            failed |= !entry || json_array_append(names, json_object_get(host, "host"));
        }
        failed |= json_object_update(entry, json_object_get(json_array_get(kind, 0), "machine"));
        failed |= json_array_append_new(folded, entry);
    }
    failed |= json_object_set_new(result, "hosts", folded) |
              json_object_set(result, "warnings", found->warnings) |
              json_object_set_new(result, "ranks", ranks_in_order(found->hosts));
    return !failed;
}

static olk_status present(const topo_options *options, const host_report *found, json_t *result,
                          olk_error *error) {
    json_t *kinds = facts_fold(found->hosts);
    olk_status status = OLK_OK;
    if (!kinds)
        status = no_memory(error);
    else if (options->svg)
        status = svg_write(kinds, options->svg, error);
    if (status == OLK_OK) {
        bool had_memory = result ? fill_result(result, found, kinds) : print_kinds(kinds);
        if (!had_memory)
            status = no_memory(error);
    }
    json_decref(kinds);
    for (size_t i = 0; i < json_array_size(found->warnings); i++)
        console_note("warning: %s", json_string_value(json_array_get(found->warnings, i)));
    return status;
}

exit_status topo_show(const topo_options *options, json_t *result) {
    olk_error error;
    host_report found = {json_array(), json_array()};
    olk_status status = OLK_OK;
    if (olk_paths_are_same_file(options->input, options->svg))
        status =
            olk_error_set(&error, OLK_ERROR_ARGUMENT, "--svg %.900s would overwrite --input", options->svg);
    else if (options->input || options->ranks)
        status = describe_machine(options, &found, &error);
    else
        status = describe_launch(options, &found, &error);
    if (status == OLK_OK && console_prints())
        status = present(options, &found, result, &error);
    json_decref(found.hosts);
    json_decref(found.warnings);
    if (status == OLK_OK)
        return STATUS_DONE;
    if (error.rank > 0)
        console_error(&error);
    else
        console_note("oarlock: %s", error.message);
    bool is_bad_input = status == OLK_ERROR_ARGUMENT || status == OLK_ERROR_PARSE || status == OLK_ERROR_IO ||
                        status == OLK_ERROR_UNSUPPORTED;
    return is_bad_input ? STATUS_BAD_INPUT : STATUS_JOB_FAILED;
}
