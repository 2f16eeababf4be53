/* Checks whether CUDA can use each GPU. If CUDA does not list one, this finds out whether it is broken or
 * only hidden. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/core/job.h"
#include "runtime/hardware/health/inspection.h"

#define CUDA_DEVICES_UNAVAILABLE 46 /* cudaErrorDevicesUnavailable: another process may hold it */
#define TEST_BYTES ((size_t)1 << 20)

bool olk_is_passed_through(const olk_inspected_gpu *gpu) {
    return strstr(gpu->driver, "vfio") != NULL;
}

static bool is_broken(olk_nvml_code code) {
    return code == OLK_NVML_GPU_IS_LOST || code == OLK_NVML_RESET_REQUIRED || code == OLK_NVML_IRQ_ISSUE ||
           code == OLK_NVML_INSUFFICIENT_POWER || code == OLK_NVML_DRIVER_NOT_LOADED ||
           code == OLK_NVML_VERSION_MISMATCH;
}

/* Containers and cgroups both hide a GPU by withholding its device file. */
static bool has_device_file(const olk_inspection *host, const olk_inspected_gpu *gpu) {
    static const char label[] = "Device Minor:";
    olk_sysfs_text folder = olk_sysfs_path(host, "proc/driver/nvidia/gpus/%s", gpu->subject);
    olk_sysfs_text information = olk_sysfs_read(folder.text, "information");
    const char *line = strstr(information.text, label);
    if (!line)
        return false;
    olk_sysfs_text file = olk_sysfs_path(host, "dev/nvidia%ld", strtol(line + strlen(label), NULL, 10));
    return access(file.text, R_OK | W_OK) == 0;
}

static void try_gpu(olk_inspection *host, const olk_device_table *table, int index,
                    const olk_inspected_gpu *gpu) {
    olk_device device = {.index = index};
    void *memory = NULL;
    bool works =
        table->open(&device) == OLK_DONE && table->allocate(&device, TEST_BYTES, &memory) == OLK_DONE;
    olk_device_error error = device.error;
    if (works)
        table->release(&device, memory, TEST_BYTES);
    table->close(&device);
    olk_report_progress(host->call->job);
    if (works)
        olk_note(host, OLK_HEALTH_PASSED, "gpu", gpu->subject, "CUDA opened it and allocated memory");
    else if (error.kind == OLK_ERROR_OUT_OF_MEMORY || error.code == CUDA_DEVICES_UNAVAILABLE)
        olk_note(host, OLK_HEALTH_NOT_CHECKED, "gpu", gpu->subject, "another process may hold it: %s",
                 error.text);
    else
        olk_note(host, OLK_HEALTH_FAULT, "gpu", gpu->subject, "CUDA cannot use it: %s", error.text);
}

/* Returns false, with the error in `lister`, if CUDA cannot list its GPUs. Ranks that see every GPU divide
 * the work among them. */
static bool try_listed_gpus(olk_inspection *host, const olk_device_table *table, olk_device *lister) {
    const olk_job *job = host->call->job;
    int count = 0;
    if (table->count(lister, &count) != OLK_DONE)
        return false;
    bool sees_all = count == host->gpu_count;
    for (int index = 0; index < count; index++) {
        olk_device_info info;
        if (table->describe(lister, index, &info) != OLK_DONE)
            return false;
        olk_inspected_gpu *gpu = olk_inspected_gpu_named(host, info.pci);
        if (!gpu)
            break;
        gpu->listed_by_cuda = true;
        if (!sees_all || index % job->ranks[OLK_GROUP_HOST] == job->rank[OLK_GROUP_HOST])
            try_gpu(host, table, index, gpu);
        else
            olk_note(host, OLK_HEALTH_NOT_CHECKED, "gpu", gpu->subject,
                     "it was left to a rank that sees other GPUs");
    }
    return true;
}

static bool any_gpu_is_partitioned(const olk_inspection *host) {
    for (int i = 0; i < host->gpu_count; i++)
        if (host->gpus[i].nvml.partitioned.value)
            return true;
    return false;
}

static void explain_unlisted(olk_inspection *host, const olk_inspected_gpu *gpu, olk_cuda_view cuda,
                             const char *failure) {
    const char *subject = gpu->subject, *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (olk_is_passed_through(gpu))
        olk_note(host, OLK_HEALTH_SKIPPED, "gpu", subject, "%s holds it for a virtual machine", gpu->driver);
    else if (gpu->on_bus && strcmp(gpu->driver, "nvidia") != 0)
        olk_note(host, OLK_HEALTH_FAULT, "gpu", subject, "it is on the bus, but its driver is %s, not nvidia",
                 gpu->driver[0] ? gpu->driver : "none");
    else if (gpu->nvml.access != OLK_NVML_SUCCESS && !has_device_file(host, gpu))
        olk_note(host, OLK_HEALTH_NOT_CHECKED, "gpu", subject,
                 "its device file is withheld, as by a container or a control group");
    else if (!cuda.table)
        olk_note(host, OLK_HEALTH_NOT_CHECKED, "gpu", subject, "%s", cuda.absence);
    else if (failure)
        olk_note(host, OLK_HEALTH_FAULT, "gpu", subject, "CUDA cannot use it: %s", failure);
    else if (visible)
        olk_note(host, OLK_HEALTH_NOT_CHECKED, "gpu", subject,
                 "CUDA does not list it, and CUDA_VISIBLE_DEVICES is '%.100s'", visible);
    else if (any_gpu_is_partitioned(host))
        olk_note(host, OLK_HEALTH_NOT_CHECKED, "gpu", subject, "with MIG on, CUDA does not list every GPU");
    else
        olk_note(host, OLK_HEALTH_FAULT, "gpu", subject, "the driver has it, but CUDA does not list it");
}

void olk_inspect_cuda(olk_inspection *host, olk_cuda_view cuda) {
    olk_device lister = {0};
    bool failed = cuda.table && !try_listed_gpus(host, cuda.table, &lister);
    for (int i = 0; i < host->gpu_count; i++) {
        const olk_inspected_gpu *gpu = &host->gpus[i];
        /* CUDA may still work when NVML is of the wrong version, but not on a GPU that NVML has lost. */
        bool nvml_is_unusable = host->nvml_code != OLK_NVML_SUCCESS;
        if (is_broken(gpu->nvml.access) && !olk_is_passed_through(gpu) &&
            !(nvml_is_unusable && gpu->listed_by_cuda))
            olk_note(host, OLK_HEALTH_FAULT, "gpu", gpu->subject, "%s",
                     olk_nvml_explain(gpu->nvml.access).text);
        else if (!gpu->listed_by_cuda)
            explain_unlisted(host, gpu, cuda, failed ? lister.error.text : NULL);
    }
}
