/* Checks NVLinks. NVML shows a broken link exactly like one that was never connected, so a link that is down
 * is a fault only if the rest of the host shows that it should be up. */
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "runtime/hardware/health/inspection.h"

static int count_up(const olk_nvml_gpu *gpu) {
    int up = 0;
    for (int i = 0; i < gpu->nvlink_count; i++)
        if (gpu->nvlinks[i].up)
            up++;
    return up;
}

/* An NVLink bridge joins a GPU to just one other. Links to a switch, or to several GPUs, mean that it is on a
 * multi-GPU board. */
static bool is_on_a_board(const olk_nvml_gpu *gpu) {
    const char *first = NULL;
    for (int i = 0; i < gpu->nvlink_count; i++) {
        const olk_nvlink *link = &gpu->nvlinks[i];
        if (!link->up || (link->end == OLK_NVLINK_TO_UNKNOWN && !link->remote_pci[0]))
            continue;
        if (!first)
            first = link->remote_pci;
        if (link->end == OLK_NVLINK_TO_SWITCH || strcmp(link->remote_pci, first) != 0)
            return true;
    }
    return false;
}

/* A summary of the host's GPUs of one model. */
typedef struct peers {
    int most_up;
    bool on_a_board;
    bool some_are_unread; /* among the GPUs of any model */
} peers;

static peers look_at_peers(const olk_inspection *host, const olk_nvml_gpu *gpu) {
    peers found = {0};
    for (int i = 0; i < host->gpu_count; i++) {
        const olk_nvml_gpu *other = &host->gpus[i].nvml;
        found.some_are_unread |=
            other->nvlink_code != OLK_NVML_SUCCESS && !olk_is_passed_through(&host->gpus[i]);
        if (strcmp(other->name, gpu->name) != 0)
            continue;
        found.most_up = (int)olk_max_i64(found.most_up, count_up(other));
        found.on_a_board |= is_on_a_board(other);
    }
    return found;
}

void olk_inspect_nvlinks(olk_inspection *host, const olk_inspected_gpu *gpu) {
    const olk_nvml_gpu *nvml = &gpu->nvml;
    const char *subject = gpu->subject;
    int up = count_up(nvml), links = nvml->nvlink_count;
    peers like = look_at_peers(host, nvml);
    if (nvml->nvlink_code != OLK_NVML_SUCCESS)
        olk_note(host, OLK_HEALTH_NOT_CHECKED, "nvlink", subject, "%s",
                 olk_nvml_explain(nvml->nvlink_code).text);
    else if (up == 0 && nvml->partitioned.value)
        olk_note(host, OLK_HEALTH_SKIPPED, "nvlink", subject, "MIG turns its links off");
    else if (up < like.most_up && (up > 0 || like.on_a_board))
        olk_note(host, OLK_HEALTH_FAULT, "nvlink", subject, "links up: %d, where a GPU like it has %d", up,
                 like.most_up);
    else if (links == 0)
        olk_note(host, OLK_HEALTH_SKIPPED, "nvlink", subject, "the GPU has no NVLink");
    else if (up == 0 && host->has_nvswitch)
        olk_note(host, OLK_HEALTH_FAULT, "nvlink", subject,
                 "none of its %d links is up, though the host has an NVSwitch", links);
    else if (up == links)
        olk_note(host, OLK_HEALTH_PASSED, "nvlink", subject, "all of its %d links are up", links);
    else if (like.some_are_unread)
        olk_note(host, OLK_HEALTH_NOT_CHECKED, "nvlink", subject,
                 "links up: %d of %d, and not every GPU could be read to compare with", up, links);
    else
        olk_note(host, OLK_HEALTH_SKIPPED, "nvlink", subject,
                 "links up: %d of %d; nothing shows that the others are connected", up, links);
}
