/* Finds the GPUs that a host has, and checks the state of their memory. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "runtime/hardware/health/inspection.h"

#define NVIDIA 0x10de

/* These are PCI class codes, without the programming interface. */
enum {
    VGA_CONTROLLER = 0x0300,
    THREE_D_CONTROLLER = 0x0302,
    OTHER_BRIDGE = 0x0680
};

olk_inspected_gpu *olk_inspected_gpu_named(olk_inspection *host, const char *subject) {
    for (int i = 0; i < host->gpu_count; i++)
        if (strcmp(host->gpus[i].subject, subject) == 0)
            return &host->gpus[i];
    if (!olk_host_grow(host->call, &host->gpus, &host->gpu_capacity, host->gpu_count, sizeof *host->gpus))
        return NULL;
    olk_inspected_gpu *gpu = &host->gpus[host->gpu_count++];
    *gpu = (olk_inspected_gpu){0};
    snprintf(gpu->subject, sizeof gpu->subject, "%s", subject);
    olk_nvml_unread(host->nvml_code == OLK_NVML_SUCCESS ? OLK_NVML_NOT_FOUND : host->nvml_code, subject,
                    &gpu->nvml);
    return gpu;
}

static void note_pci_device(void *context, const char *path) {
    olk_inspection *host = context;
    if (olk_sysfs_number(path, "vendor") != NVIDIA)
        return;
    long class = olk_sysfs_number(path, "class") >> 8;
    host->has_nvswitch |= class == OTHER_BRIDGE;
    if (class != VGA_CONTROLLER && class != THREE_D_CONTROLLER)
        return;
    olk_inspected_gpu *gpu = olk_inspected_gpu_named(host, basename(path));
    if (!gpu)
        return;
    gpu->on_bus = true;
    olk_sysfs_text driver = olk_sysfs_resolve(path, "driver");
    snprintf(gpu->driver, sizeof gpu->driver, "%s", basename(driver.text));
}

static bool any_gpu_gave(const olk_inspection *host, olk_nvml_code code) {
    for (int i = 0; i < host->gpu_count; i++)
        if (host->gpus[i].nvml.access == code)
            return true;
    return false;
}

/* NVML gives no address for a GPU that it cannot reach, so the GPUs on the bus are first looked up by
 * address. */
static void ask_nvml(olk_inspection *host, const olk_nvml *nvml) {
    for (int i = 0; i < host->gpu_count; i++)
        olk_nvml_read_pci(nvml, host->gpus[i].subject, &host->gpus[i].nvml);
    for (int index = 0; index < olk_nvml_count(nvml); index++) {
        olk_nvml_gpu found;
        olk_nvml_read_index(nvml, index, &found);
        if (!found.pci[0] && any_gpu_gave(host, found.access))
            continue;
        char numbered[32];
        snprintf(numbered, sizeof numbered, "GPU %d of NVML", index);
        olk_inspected_gpu *gpu = olk_inspected_gpu_named(host, found.pci[0] ? found.pci : numbered);
        if (gpu)
            gpu->nvml = found;
        olk_report_progress(host->call->job);
    }
}

void olk_find_gpus_to_inspect(olk_inspection *host) {
    olk_nvml *nvml = olk_nvml_open(&host->nvml_code);
    olk_sysfs_text bus = olk_sysfs_path(host, "sys/bus/pci/devices");
    host->bus_is_known = olk_sysfs_visit(bus.text, note_pci_device, host);
    if (nvml)
        ask_nvml(host, nvml);
    olk_nvml_close(nvml);
}

static void inspect_ecc(olk_inspection *host, const olk_inspected_gpu *gpu) {
    const olk_nvml_gpu *nvml = &gpu->nvml;
    const char *subject = gpu->subject;
    olk_nvml_code unread = nvml->ecc_enabled.code ? nvml->ecc_enabled.code : nvml->uncorrected.code;
    if (nvml->uncorrected.value > 0)
        olk_note(host, OLK_HEALTH_FAULT, "ecc", subject,
                 "uncorrected errors since the driver was loaded: %" PRIu64, nvml->uncorrected.value);
    else if (nvml->remap_failed.value)
        olk_note(host, OLK_HEALTH_FAULT, "ecc", subject, "a bad row of memory could not be remapped");
    else if (nvml->remap_pending.value)
        olk_note(host, OLK_HEALTH_FAULT, "ecc", subject, "a bad row of memory awaits a reset of the GPU");
    else if (nvml->ecc_enabled.code == OLK_NVML_NOT_SUPPORTED)
        olk_note(host, OLK_HEALTH_SKIPPED, "ecc", subject, "the GPU has no ECC");
    else if (nvml->ecc_enabled.code == OLK_NVML_SUCCESS && !nvml->ecc_enabled.value)
        olk_note(host, OLK_HEALTH_NOT_CHECKED, "ecc", subject, "ECC is off; nvidia-smi -e 1 turns it on");
    else if (unread)
        olk_note(host, OLK_HEALTH_NOT_CHECKED, "ecc", subject, "%s", olk_nvml_explain(unread).text);
    else if (nvml->uncorrected_ever.value > 0)
        olk_note(host, OLK_HEALTH_PASSED, "ecc", subject,
                 "no uncorrected error since the driver was loaded, and %" PRIu64 " before",
                 nvml->uncorrected_ever.value);
    else
        olk_note(host, OLK_HEALTH_PASSED, "ecc", subject, "no uncorrected error");
}

static void count_gpus(olk_inspection *host) {
    int found = host->gpu_count, expected = host->options.expected_gpus;
    if (!host->bus_is_known)
        olk_note(host, OLK_HEALTH_NOT_CHECKED, "gpu", "",
                 "the PCI bus cannot be listed, so some may be missed");
    else if (expected > 0)
        olk_note(host, found < expected ? OLK_HEALTH_FAULT : OLK_HEALTH_PASSED, "gpu", "",
                 "GPUs: %d, of %d expected", found, expected);
    else if (found == 0)
        olk_note(host, OLK_HEALTH_SKIPPED, "gpu", "",
                 "no NVIDIA GPU is on the bus, so no PCIe link, NVLink or ECC of one was checked");
}

void olk_inspect_gpu_parts(olk_inspection *host) {
    count_gpus(host);
    for (int i = 0; i < host->gpu_count; i++) {
        const olk_inspected_gpu *gpu = &host->gpus[i];
        if (olk_is_passed_through(gpu))
            continue;
        olk_pcie_width own = {(int)gpu->nvml.pcie_width.value, (int)gpu->nvml.pcie_full_width.value};
        olk_inspect_pcie(host, gpu->subject, own, OLK_HEALTH_NOT_CHECKED);
        olk_inspect_nvlinks(host, gpu);
        inspect_ecc(host, gpu);
    }
}
