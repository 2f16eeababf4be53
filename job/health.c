/* Runs the health checks of runtime/hardware/health/ on each of a job's hosts, and gathers their findings on
 * every rank. */
#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"
#include "comm/mpi/host_transfer.h"
#include "job/plugin.h"
#include "ops/checks.h"
#include "runtime/hardware/health/inspection.h"

static void inspect_this_host(olk_inspection *host) {
    olk_find_gpus_to_inspect(host);
    olk_error absence;
    const olk_backend *cuda = olk_load_plugin(&absence);
    olk_inspect_cuda(host, (olk_cuda_view){.table = cuda ? cuda->device : NULL, .absence = absence.message});
    olk_inspect_gpu_parts(host);
    olk_inspect_ports(host);
    free(host->gpus);
}

/* Replaces the findings with those of the whole group, in the order of its ranks. */
static void gather_findings(const olk_call *call, olk_axis group, olk_health *health) {
    int ranks = call->job->ranks[group];
    int64_t bytes = health->count * (int64_t)sizeof *health->findings;
    int64_t *offsets = olk_host_allocate(call, (size_t)ranks + 1, sizeof *offsets);
    if (offsets && olk_host_gather(call, group, &bytes, offsets + 1, sizeof bytes))
        for (int rank = 0; rank < ranks; rank++)
            offsets[rank + 1] += offsets[rank];
    int total = offsets ? (int)(offsets[ranks] / (int64_t)sizeof *health->findings) : 0;
    olk_health_finding *all = total > 0 ? olk_host_allocate(call, total, sizeof *all) : NULL;
    if (all)
        olk_host_gather_uneven(call, group, health->findings, all, offsets, OLK_EVERY_RANK);
    free(offsets);
    free(health->findings);
    health->findings = all;
    health->count = health->capacity = all ? total : 0;
}

static bool is_same_check(const olk_health_finding *a, const olk_health_finding *b) {
    return strcmp(a->subject, b->subject) == 0 && strcmp(a->check, b->check) == 0;
}

/* Keeps the most conclusive finding of each check. The ranks of a host can differ: under Slurm's
 * --gpus-per-task, each GPU is hidden from all ranks but one. */
static void keep_most_conclusive(olk_health *health) {
    olk_health_finding *findings = health->findings;
    int kept = 0;
    for (int i = 0; i < health->count; i++) {
        int same = 0;
        while (same < kept && !is_same_check(&findings[same], &findings[i]))
            same++;
        if (same == kept)
            findings[kept++] = findings[i];
        else if (findings[i].outcome > findings[same].outcome)
            findings[same] = findings[i];
    }
    health->count = kept;
}

static bool read_options(olk_call *call, olk_health_options *options, const olk_health_options *given) {
    if (!olk_check_present(call, call->job, "the job") || !olk_read_options(call, options, given))
        return false;
    if (!options->root)
        options->root = "";
    if (options->expected_gpus < 0 || options->expected_ports < 0)
        return olk_fail(call, OLK_ERROR_ARGUMENT,
                        "expected_gpus (%d) and expected_ports (%d) cannot be negative",
                        options->expected_gpus, options->expected_ports);
    if (call->job->info.device == OLK_DEVICE_META)
        return olk_fail(call, OLK_ERROR_DEVICE, "a job on meta has no hosts to inspect; make one on cpu");
    return true;
}

olk_health *olk_health_inspect_at(OLK_SITE, olk_job *job, const olk_health_options *options) {
    olk_call call = OLK_CALL(job, "olk_health_inspect");
    olk_inspection host = {.call = &call, .options = OLK_HEALTH_OPTIONS_INIT};
    olk_health *health = NULL;
    if (read_options(&call, &host.options, options)) {
        inspect_this_host(&host);
        gather_findings(&call, OLK_GROUP_HOST, &host.health);
        keep_most_conclusive(&host.health);
        if (job->rank[OLK_GROUP_HOST] > 0)
            host.health.count = 0;
        gather_findings(&call, OLK_AXIS_WORLD, &host.health);
        health = olk_host_allocate(&call, 1, sizeof *health);
    }
    if (olk_call_status(&call) == OLK_OK && health) {
        *health = host.health;
        return health;
    }
    free(host.health.findings);
    free(health);
    return NULL;
}

const olk_health_finding *olk_health_get(const olk_health *health, int index) {
    return health && index >= 0 && index < health->count ? &health->findings[index] : NULL;
}

void olk_health_destroy(olk_health *health) {
    if (health)
        free(health->findings);
    free(health);
}
