/* Loads NVML and queries it. The few types that are needed are declared here, so that building needs no
 * nvml.h. */
#include "runtime/hardware/nvml.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/core/arithmetic.h"

typedef struct nvml_device *device_handle;

/* nvmlPciInfo_t */
typedef struct pci_info {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
} pci_info;

/* nvmlMemory_t */
typedef struct memory_info {
    unsigned long long total, free, used;
} memory_info;

/* nvmlFieldValue_t */
typedef struct field_value {
    unsigned id, scope;
    long long timestamp, latency;
    unsigned type, code;
    union {
        unsigned number;
        double widest;
    };
} field_value;

enum {
    NVLINK_STATE_FIELD = 165, /* NVML_FI_DEV_NVLINK_GET_STATE, and two of its values */
    NVLINK_ACTIVE = 1,
    NVLINK_ASLEEP = 2
};

enum {
    UNCORRECTED_ERRORS = 1, /* nvmlMemoryErrorType_t */
    VOLATILE_COUNTER = 0,   /* nvmlEccCounterType_t */
    AGGREGATE_COUNTER = 1
};

/* The NVML functions that Oarlock calls, with their parameters. NVML's enums are passed as unsigned. */
#define FUNCTIONS(X)                                                                                         \
    X(nvmlInit_v2, void)                                                                                     \
    X(nvmlShutdown, void)                                                                                    \
    X(nvmlDeviceGetCount_v2, unsigned *)                                                                     \
    X(nvmlDeviceGetHandleByIndex_v2, unsigned, device_handle *)                                              \
    X(nvmlDeviceGetHandleByPciBusId_v2, const char *, device_handle *)                                       \
    X(nvmlDeviceGetPciInfo_v3, device_handle, pci_info *)                                                    \
    X(nvmlDeviceGetName, device_handle, char *, unsigned)                                                    \
    X(nvmlDeviceGetUUID, device_handle, char *, unsigned)                                                    \
    X(nvmlDeviceGetMemoryInfo, device_handle, memory_info *)                                                 \
    X(nvmlDeviceGetMigMode, device_handle, unsigned *, unsigned *)                                           \
    X(nvmlDeviceGetCurrPcieLinkWidth, device_handle, unsigned *)                                             \
    X(nvmlDeviceGetMaxPcieLinkWidth, device_handle, unsigned *)                                              \
    X(nvmlDeviceGetEccMode, device_handle, unsigned *, unsigned *)                                           \
    X(nvmlDeviceGetTotalEccErrors, device_handle, unsigned, unsigned, unsigned long long *)                  \
    X(nvmlDeviceGetRemappedRows, device_handle, unsigned *, unsigned *, unsigned *, unsigned *)              \
    X(nvmlDeviceGetFieldValues, device_handle, int, field_value *)                                           \
    X(nvmlDeviceGetNvLinkState, device_handle, unsigned, unsigned *)                                         \
    X(nvmlDeviceGetNvLinkVersion, device_handle, unsigned, unsigned *)                                       \
    X(nvmlDeviceGetNvLinkRemotePciInfo_v2, device_handle, unsigned, pci_info *)                              \
    X(nvmlDeviceGetNvLinkRemoteDeviceType, device_handle, unsigned, unsigned *)

struct olk_nvml {
#define DECLARE(name, ...) olk_nvml_code (*(name))(__VA_ARGS__);
    FUNCTIONS(DECLARE)
    unsigned count;
};

/* An older driver lacks the later functions. */
#define CALL(nvml, name, ...) ((nvml)->name ? (nvml)->name(__VA_ARGS__) : OLK_NVML_FUNCTION_NOT_FOUND)

/* The library is never unloaded, since other code in the process may use it. It counts its own sessions. */
static olk_nvml_code start(olk_nvml *nvml) {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return OLK_NVML_LIBRARY_NOT_FOUND;
#define FIND(name, ...) nvml->name = (olk_nvml_code(*)(__VA_ARGS__))dlsym(library, #name);
    FUNCTIONS(FIND)
    if (!nvml->nvmlInit_v2 || !nvml->nvmlShutdown)
        return OLK_NVML_FUNCTION_NOT_FOUND;
    olk_nvml_code code = nvml->nvmlInit_v2();
    if (code != OLK_NVML_SUCCESS)
        return code;
    code = CALL(nvml, nvmlDeviceGetCount_v2, &nvml->count);
    if (code != OLK_NVML_SUCCESS)
        nvml->nvmlShutdown();
    return code;
}

olk_nvml *olk_nvml_open(olk_nvml_code *code) {
    olk_nvml *nvml = calloc(1, sizeof *nvml);
    olk_nvml_code started = nvml ? start(nvml) : OLK_NVML_UNKNOWN;
    if (code)
        *code = started;
    if (started == OLK_NVML_SUCCESS)
        return nvml;
    free(nvml);
    return NULL;
}

void olk_nvml_close(olk_nvml *nvml) {
    if (nvml)
        nvml->nvmlShutdown();
    free(nvml);
}

int olk_nvml_count(const olk_nvml *nvml) {
    return (int)nvml->count;
}

/* Formats an address as Linux, CUDA and hwloc do. NVML's own format has capitals and a domain of eight
 * digits. */
static void spell_address(const pci_info *info, char pci[32]) {
    snprintf(pci, 32, "%04x:%02x:%02x.0", info->domain, info->bus, info->device);
}

/* `version` is an nvmlNvlinkVersion_t, in which 2 to 6 stand for NVLink 2.0 to 4.0, and 7 for 5.0. */
static double link_gigabytes_per_s(unsigned version) {
    if (version == 1)
        return 20;
    if (version >= 2 && version <= 6)
        return 25;
    return version == 7 ? 50 : 0;
}

static olk_nvlink read_far_end(const olk_nvml *nvml, device_handle device, unsigned number) {
    olk_nvlink link = {.up = true, .end = OLK_NVLINK_TO_UNKNOWN};
    unsigned value;
    pci_info remote;
    if (CALL(nvml, nvmlDeviceGetNvLinkRemoteDeviceType, device, number, &value) == OLK_NVML_SUCCESS &&
        value <= OLK_NVLINK_TO_SWITCH)
        link.end = value;
    if (CALL(nvml, nvmlDeviceGetNvLinkVersion, device, number, &value) == OLK_NVML_SUCCESS)
        link.gigabytes_per_s = link_gigabytes_per_s(value);
    /* A switch that a virtual machine cannot see has an address of all ones. */
    if (CALL(nvml, nvmlDeviceGetNvLinkRemotePciInfo_v2, device, number, &remote) == OLK_NVML_SUCCESS &&
        remote.device < 32)
        spell_address(&remote, link.remote_pci);
    return link;
}

/* From Hopper on, a field value has the state, and tells a sleeping link from one that is down. The older
 * call is still needed to learn which links exist. */
static olk_nvml_code read_link_state(const olk_nvml *nvml, device_handle device, unsigned number,
                                     unsigned *up) {
    olk_nvml_code code = CALL(nvml, nvmlDeviceGetNvLinkState, device, number, up);
    field_value state = {.id = NVLINK_STATE_FIELD, .scope = number, .code = OLK_NVML_NOT_SUPPORTED};
    if (CALL(nvml, nvmlDeviceGetFieldValues, device, 1, &state) != OLK_NVML_SUCCESS ||
        state.code != OLK_NVML_SUCCESS)
        return code;
    *up = state.number == NVLINK_ACTIVE || state.number == NVLINK_ASLEEP;
    return *up ? OLK_NVML_SUCCESS : code;
}

static void read_nvlinks(const olk_nvml *nvml, device_handle device, olk_nvml_gpu *gpu) {
    for (unsigned number = 0; number < OLK_MAX_NVLINKS; number++) {
        unsigned active = 0;
        olk_nvml_code code = read_link_state(nvml, device, number, &active);
        if (code == OLK_NVML_SUCCESS)
            gpu->nvlinks[gpu->nvlink_count++] = active ? read_far_end(nvml, device, number) : (olk_nvlink){0};
        else if (code != OLK_NVML_INVALID_ARGUMENT && code != OLK_NVML_NOT_SUPPORTED)
            gpu->nvlink_code = code;
    }
}

static olk_nvml_reading reading(olk_nvml_code code, const unsigned *value) {
    return (olk_nvml_reading){code, code == OLK_NVML_SUCCESS ? *value : 0};
}

static olk_nvml_reading count_uncorrected(const olk_nvml *nvml, device_handle device, unsigned counter) {
    unsigned long long count = 0;
    olk_nvml_code code = CALL(nvml, nvmlDeviceGetTotalEccErrors, device, UNCORRECTED_ERRORS, counter, &count);
    return (olk_nvml_reading){code, code == OLK_NVML_SUCCESS ? count : 0};
}

static void read_gpu(const olk_nvml *nvml, device_handle device, olk_nvml_gpu *gpu) {
    unsigned value = 0, failed = 0, unused[2];
    if (CALL(nvml, nvmlDeviceGetName, device, gpu->name, sizeof gpu->name) != OLK_NVML_SUCCESS)
        gpu->name[0] = '\0';
    if (CALL(nvml, nvmlDeviceGetUUID, device, gpu->uuid, sizeof gpu->uuid) != OLK_NVML_SUCCESS)
        gpu->uuid[0] = '\0';
    memory_info memory = {0};
    gpu->memory_bytes.code = CALL(nvml, nvmlDeviceGetMemoryInfo, device, &memory);
    gpu->memory_bytes.value = gpu->memory_bytes.code == OLK_NVML_SUCCESS ? memory.total : 0;
    gpu->partitioned = reading(CALL(nvml, nvmlDeviceGetMigMode, device, &value, unused), &value);
    gpu->pcie_width = reading(CALL(nvml, nvmlDeviceGetCurrPcieLinkWidth, device, &value), &value);
    gpu->pcie_full_width = reading(CALL(nvml, nvmlDeviceGetMaxPcieLinkWidth, device, &value), &value);
    gpu->ecc_enabled = reading(CALL(nvml, nvmlDeviceGetEccMode, device, &value, unused), &value);
    gpu->uncorrected = count_uncorrected(nvml, device, VOLATILE_COUNTER);
    gpu->uncorrected_ever = count_uncorrected(nvml, device, AGGREGATE_COUNTER);
    olk_nvml_code code = CALL(nvml, nvmlDeviceGetRemappedRows, device, unused, unused + 1, &value, &failed);
    gpu->remap_pending = reading(code, &value);
    gpu->remap_failed = reading(code, &failed);
    read_nvlinks(nvml, device, gpu);
}

void olk_nvml_unread(olk_nvml_code code, const char *pci, olk_nvml_gpu *gpu) {
    *gpu = (olk_nvml_gpu){.access = code, .nvlink_code = code};
    gpu->memory_bytes = gpu->partitioned = gpu->pcie_width = gpu->pcie_full_width = gpu->ecc_enabled =
        gpu->uncorrected = gpu->uncorrected_ever = gpu->remap_pending = gpu->remap_failed =
            (olk_nvml_reading){code, 0};
    snprintf(gpu->pci, sizeof gpu->pci, "%s", pci);
}

void olk_nvml_read_index(const olk_nvml *nvml, int index, olk_nvml_gpu *gpu) {
    device_handle device = NULL;
    pci_info info;
    olk_nvml_code code = CALL(nvml, nvmlDeviceGetHandleByIndex_v2, (unsigned)index, &device);
    if (code == OLK_NVML_SUCCESS)
        code = CALL(nvml, nvmlDeviceGetPciInfo_v3, device, &info);
    olk_nvml_unread(code, "", gpu);
    if (code != OLK_NVML_SUCCESS)
        return;
    spell_address(&info, gpu->pci);
    read_gpu(nvml, device, gpu);
}

void olk_nvml_read_pci(const olk_nvml *nvml, const char *pci, olk_nvml_gpu *gpu) {
    device_handle device = NULL;
    olk_nvml_unread(CALL(nvml, nvmlDeviceGetHandleByPciBusId_v2, pci, &device), pci, gpu);
    if (gpu->access == OLK_NVML_SUCCESS)
        read_gpu(nvml, device, gpu);
}

olk_nvml_text olk_nvml_explain(olk_nvml_code code) {
    static const char *const meanings[] = {
        [OLK_NVML_NOT_SUPPORTED] = "NVML does not report it for this GPU",
        [OLK_NVML_NO_PERMISSION] = "NVML refuses this user or control group",
        [OLK_NVML_NOT_FOUND] = "NVML does not list the GPU",
        [OLK_NVML_INSUFFICIENT_POWER] = "the GPU's power cables are not properly attached",
        [OLK_NVML_DRIVER_NOT_LOADED] = "the NVIDIA driver is not loaded",
        [OLK_NVML_IRQ_ISSUE] = "the driver has trouble with the GPU's interrupts",
        [OLK_NVML_LIBRARY_NOT_FOUND] = "libnvidia-ml.so.1 cannot be loaded",
        [OLK_NVML_FUNCTION_NOT_FOUND] = "this driver's NVML is too old to report it",
        [OLK_NVML_GPU_IS_LOST] = "the GPU has fallen off the bus",
        [OLK_NVML_RESET_REQUIRED] = "the GPU needs a reset",
        [OLK_NVML_OPERATING_SYSTEM] = "a control group blocks NVML",
        [OLK_NVML_VERSION_MISMATCH] = "the kernel's NVIDIA driver and its libraries differ in version"};
    const char *meaning = (unsigned)code < COUNT_OF(meanings) ? meanings[code] : NULL;
    olk_nvml_text result;
    if (meaning)
        snprintf(result.text, sizeof result.text, "%s", meaning);
    else
        snprintf(result.text, sizeof result.text, "NVML gives error %d", (int)code);
    return result;
}
