/* Interprets CUDA_VISIBLE_DEVICES as CUDA does, for a machine whose driver cannot be asked. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "runtime/hardware/affinity/assignment.h"

/* Lists the GPUs in the order that numbers them, which is CUDA's if the file records it for all, and
 * otherwise PCI order. A machine with no NVIDIA GPU is shown with the GPUs that it has. */
static int number_gpus(const olk_topology *topology, int numbered[OLK_MAX_GPUS]) {
    bool has_nvidia = false;
    for (int gpu = 0; gpu < topology->info.gpus; gpu++)
        has_nvidia |= topology->devices[gpu].about.vendor == OLK_VENDOR_NVIDIA;
    int count = 0, by_cuda[OLK_MAX_GPUS], recorded = 0;
    for (int gpu = 0; gpu < topology->info.gpus; gpu++)
        if (has_nvidia ? olk_is_for_cuda(&topology->devices[gpu]) : !topology->is_this_host)
            numbered[count++] = gpu;
    for (int number = 0; number < count && recorded == number; number++)
        for (int i = 0; i < count && recorded == number; i++)
            if (topology->devices[numbered[i]].cuda_number == number)
                by_cuda[recorded++] = numbered[i];
    if (recorded == count)
        memcpy(numbered, by_cuda, (size_t)count * sizeof *numbered);
    return count;
}

/* An entry is a number, or a prefix of exactly one UUID. Returns its GPU, or -1. */
static int gpu_named(const olk_topology *topology, const int *numbered, int count, const char *entry,
                     size_t length) {
    if (isdigit((unsigned char)entry[0])) {
        long number = strtol(entry, NULL, 10);
        return number < count ? numbered[number] : -1;
    }
    int found = -1, matches = 0;
    for (int i = 0; i < count && length > strlen("GPU-"); i++) {
        if (strncmp(topology->devices[numbered[i]].about.uuid, entry, length) == 0) {
            found = numbered[i];
            matches++;
        }
    }
    return matches == 1 ? found : -1;
}

static bool is_listed(const olk_seen_gpu *gpus, int count, int gpu) {
    for (int i = 0; i < count; i++)
        if (gpus[i].identity == (uint64_t)gpu)
            return true;
    return false;
}

static olk_seen_gpu as_seen(const olk_topology *topology, int gpu) {
    olk_seen_gpu seen = {.identity = (uint64_t)gpu};
    memcpy(seen.pci, topology->devices[gpu].about.pci, sizeof seen.pci);
    return seen;
}

int olk_list_visible_gpus(const olk_topology *topology, const char *visible, olk_seen_gpu gpus[OLK_MAX_GPUS],
                          olk_seating *seating) {
    int numbered[OLK_MAX_GPUS], count = number_gpus(topology, numbered), listed = 0;
    if (count > 0 && topology->devices[numbered[0]].about.vendor != OLK_VENDOR_NVIDIA) {
        olk_warn(
            seating, OLK_WARN_VISIBLE_GPUS,
            "these GPUs are not NVIDIA's, so a job here runs on the cores; choose the device cpu to see how");
        visible = NULL;
    }
    for (; !visible && listed < count; listed++)
        gpus[listed] = as_seen(topology, numbered[listed]);
    for (const char *entry = visible; count > 0 && entry && *entry;) {
        entry += strspn(entry, " ");
        size_t length = strcspn(entry, ", ");
        int gpu = gpu_named(topology, numbered, count, entry, length);
        if (gpu < 0 || is_listed(gpus, listed, gpu)) {
            if (listed > 0 || entry[0] != '-')
                olk_warn(
                    seating, OLK_WARN_VISIBLE_GPUS,
                    "CUDA_VISIBLE_DEVICES is read only up to '%.*s', which %s; list numbers from 0 to %d, "
                    "or GPUs' UUIDs",
                    (int)olk_min_size(length, 64), entry,
                    gpu < 0 ? "names no GPU that is known here" : "it names twice", count - 1);
            break;
        }
        gpus[listed++] = as_seen(topology, gpu);
        entry += strcspn(entry, ",");
        if (*entry == ',')
            entry++;
    }
    if (count > 0 && listed == 0)
        olk_warn(seating, OLK_WARN_VISIBLE_GPUS,
                 "CUDA_VISIBLE_DEVICES hides every GPU, so the ranks run on the cores; unset it to use them");
    return listed;
}
