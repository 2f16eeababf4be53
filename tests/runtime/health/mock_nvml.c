/* Stands in for libnvidia-ml.so.1. $MOCK_NVML, which each nvmlInit_v2 reads anew, lists the GPUs with `;`
 * between them. They lie at the simulator's addresses, from 0000:1a:00.0 on. Each is a run of these words:
 *
 *   handle=CODE           what asking for its handle returns. With 6, "not found", it is not counted either.
 *   name=TEXT             its model (default: Mock)
 *   width=N full=N        its PCIe lanes (default: 16)
 *   ecc=N                 its ECC mode (default: 1)
 *   errors=N ever=N       its uncorrected errors, volatile and aggregate
 *   pending=1 failed=1    its remapped rows
 *   mig=1
 *   links=TEXT            a character an NVLink: a GPU's number, `s` for a switch, `.` if it is down, `z` if
 *                         it sleeps, `x` if it is trained but carries no traffic, or `!` for an unknown error
 *   version=N             of those (default: 6, which is NVLink 4.0)
 *   fields=-3             no field can be read, as before Hopper
 *   init=CODE             what nvmlInit_v2 returns, on the first GPU
 *
 * A negative number makes its query fail with that code. If REAL_NVML_HEADER names NVIDIA's nvml.h, the
 * compiler checks these functions against the real declarations. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef REAL_NVML_HEADER
#include REAL_NVML_HEADER
#else
typedef unsigned nvmlReturn_t, nvmlEnableState_t, nvmlMemoryErrorType_t, nvmlEccCounterType_t,
    nvmlIntNvLinkDeviceType_t;
typedef struct nvmlDevice_st *nvmlDevice_t;
typedef struct {
    char busIdLegacy[16];
    unsigned domain, bus, device, pciDeviceId, pciSubSystemId;
    char busId[32];
} nvmlPciInfo_t;
typedef struct {
    unsigned long long total, free, used;
} nvmlMemory_t;
typedef struct {
    unsigned fieldId, scopeId;
    long long timestamp, latencyUsec;
    unsigned valueType;
    nvmlReturn_t nvmlReturn;
    union {
        double dVal;
        unsigned uiVal;
    } value;
} nvmlFieldValue_t;
enum {
    NVML_FI_DEV_NVLINK_GET_STATE = 165,
    NVML_NVLINK_STATE_SLEEP = 2,
    NVML_NVLINK_STATE_ACTIVE_TRAFFIC_DISABLED = 3
};
enum {
    NVML_SUCCESS = 0,
    NVML_ERROR_UNINITIALIZED = 1,
    NVML_ERROR_INVALID_ARGUMENT = 2,
    NVML_ERROR_NOT_SUPPORTED = 3,
    NVML_ERROR_NOT_FOUND = 6,
    NVML_ERROR_INSUFFICIENT_SIZE = 7,
    NVML_ERROR_UNKNOWN = 999,
    NVML_MEMORY_ERROR_TYPE_UNCORRECTED = 1,
    NVML_VOLATILE_ECC = 0,
    NVML_NVLINK_DEVICE_TYPE_GPU = 0,
    NVML_NVLINK_DEVICE_TYPE_SWITCH = 2
};
#endif

#define MOST_GPUS 32
#define FIRST_BUS 0x1a
#define SWITCH_BUS 0xc0
/* Every GPU has some, which must not be taken for a fault. */
#define CORRECTED_ERRORS 7

struct nvmlDevice_st {
    char words[256];
};

static struct nvmlDevice_st gpus[MOST_GPUS];
static int gpu_count, sessions;

/* Returns the text from after "key=" to the end of all the words, or NULL. */
static const char *text_of(nvmlDevice_t gpu, const char *key) {
    char word[32];
    snprintf(word, sizeof word, " %s=", key);
    const char *found = strstr(gpu->words, word);
    return found ? found + strlen(word) : NULL;
}

static long number_of(nvmlDevice_t gpu, const char *key, long usual) {
    return text_of(gpu, key) ? strtol(text_of(gpu, key), NULL, 10) : usual;
}

static nvmlReturn_t answer(nvmlDevice_t gpu, const char *key, long usual, unsigned *value) {
    long number = sessions > 0 ? number_of(gpu, key, usual) : -NVML_ERROR_UNINITIALIZED;
    if (number < 0)
        return (nvmlReturn_t)-number;
    *value = (unsigned)number;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void) {
    const char *rest = getenv("MOCK_NVML");
    memset(gpus, 0, sizeof gpus);
    for (gpu_count = 0; rest && *rest && gpu_count < MOST_GPUS; gpu_count++) {
        size_t length = strcspn(rest, ";");
        snprintf(gpus[gpu_count].words, sizeof gpus->words, " %.*s", (int)length, rest);
        rest += length;
        if (*rest == ';')
            rest++;
    }
    nvmlReturn_t code = (nvmlReturn_t)number_of(gpus, "init", NVML_SUCCESS);
    if (code == NVML_SUCCESS)
        sessions++;
    return code;
}

nvmlReturn_t nvmlShutdown(void) {
    if (sessions == 0)
        return NVML_ERROR_UNINITIALIZED;
    sessions--;
    return NVML_SUCCESS;
}

static bool is_counted(nvmlDevice_t gpu) {
    return number_of(gpu, "handle", NVML_SUCCESS) != NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    *count = 0;
    for (int i = 0; i < gpu_count; i++)
        if (is_counted(&gpus[i]))
            ++*count;
    return NVML_SUCCESS;
}

static nvmlReturn_t hand_out(nvmlDevice_t gpu, nvmlDevice_t *handle) {
    nvmlReturn_t code = (nvmlReturn_t)number_of(gpu, "handle", NVML_SUCCESS);
    if (code == NVML_SUCCESS)
        *handle = gpu;
    return code;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *handle) {
    for (int i = 0; i < gpu_count; i++)
        if (is_counted(&gpus[i]) && index-- == 0)
            return hand_out(&gpus[i], handle);
    return NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *pci, nvmlDevice_t *handle) {
    const char *bus = strchr(pci, ':');
    long index = bus ? strtol(bus + 1, NULL, 16) - FIRST_BUS : -1;
    return index >= 0 && index < gpu_count ? hand_out(&gpus[index], handle) : NVML_ERROR_NOT_FOUND;
}

static nvmlReturn_t give_address(unsigned bus, nvmlPciInfo_t *pci) {
    *pci = (nvmlPciInfo_t){.bus = bus, .pciDeviceId = 0x233010de};
    snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, "0000:%02X:00.0", bus & 0xff);
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", bus);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t gpu, nvmlPciInfo_t *pci) {
    return give_address(FIRST_BUS + (unsigned)(gpu - gpus), pci);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t gpu, char *name, unsigned size) {
    const char *text = text_of(gpu, "name") ? text_of(gpu, "name") : "Mock";
    int length = snprintf(name, size, "%.*s", (int)strcspn(text, " "), text);
    return (unsigned)length < size ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t gpu, char *uuid, unsigned size) {
    int length = snprintf(uuid, size, "GPU-%08x-0000-0000-0000-000000000000", (unsigned)(gpu - gpus));
    return (unsigned)length < size ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t gpu, nvmlMemory_t *memory) {
    (void)gpu;
    *memory = (nvmlMemory_t){.total = 80ULL << 30, .free = 79ULL << 30, .used = 1ULL << 30};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t gpu, unsigned *current, unsigned *pending) {
    *pending = 0;
    return answer(gpu, "mig", 0, current);
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t gpu, unsigned *lanes) {
    return answer(gpu, "width", 16, lanes);
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t gpu, unsigned *lanes) {
    return answer(gpu, "full", 16, lanes);
}

nvmlReturn_t nvmlDeviceGetEccMode(nvmlDevice_t gpu, nvmlEnableState_t *current, nvmlEnableState_t *pending) {
    *pending = 1;
    return answer(gpu, "ecc", 1, current);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t gpu, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t counter, unsigned long long *count) {
    if (number_of(gpu, "ecc", 1) != 1)
        return NVML_ERROR_NOT_SUPPORTED;
    unsigned errors = 0;
    nvmlReturn_t code = answer(gpu, counter == NVML_VOLATILE_ECC ? "errors" : "ever", 0, &errors);
    *count = type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED ? errors : CORRECTED_ERRORS;
    return code;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t gpu, unsigned *corrected, unsigned *uncorrected,
                                       unsigned *pending, unsigned *failed) {
    *corrected = *uncorrected = 1;
    *failed = (unsigned)number_of(gpu, "failed", 0);
    return answer(gpu, "pending", 0, pending);
}

/* Returns the link's character, or 0 if the GPU has no such link. */
static char link_of(nvmlDevice_t gpu, unsigned link) {
    const char *links = text_of(gpu, "links");
    return (char)(links && link < strcspn(links, " ") ? links[link] : 0);
}

static bool is_up(nvmlDevice_t gpu, unsigned link) {
    return strchr(".z!", link_of(gpu, link)) == NULL;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t gpu, unsigned link, nvmlEnableState_t *active) {
    if (!link_of(gpu, link))
        return text_of(gpu, "links") ? NVML_ERROR_INVALID_ARGUMENT : NVML_ERROR_NOT_SUPPORTED;
    *active = is_up(gpu, link);
    return link_of(gpu, link) == '!' ? NVML_ERROR_UNKNOWN : NVML_SUCCESS;
}

static long state_of_link(nvmlDevice_t gpu, unsigned link) {
    switch (link_of(gpu, link)) {
    case '!':
        return -NVML_ERROR_UNKNOWN;
    case 'z':
        return NVML_NVLINK_STATE_SLEEP;
    case 'x':
        return NVML_NVLINK_STATE_ACTIVE_TRAFFIC_DISABLED;
    default:
        return is_up(gpu, link);
    }
}

/* The state of a link that the GPU lacks is "inactive", and no error. */
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t gpu, int count, nvmlFieldValue_t *fields) {
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        long state = state_of_link(gpu, field->scopeId);
        field->nvmlReturn = field->fieldId == NVML_FI_DEV_NVLINK_GET_STATE
                                ? answer(gpu, "fields", state, &field->value.uiVal)
                                : NVML_ERROR_NOT_SUPPORTED;
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkVersion(nvmlDevice_t gpu, unsigned link, unsigned *version) {
    return is_up(gpu, link) ? answer(gpu, "version", 6, version) : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t gpu, unsigned link, nvmlPciInfo_t *pci) {
    if (!is_up(gpu, link))
        return NVML_ERROR_NOT_SUPPORTED;
    return give_address(link_of(gpu, link) == 's' ? SWITCH_BUS : FIRST_BUS + link_of(gpu, link) - '0', pci);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t gpu, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t *type) {
    if (!is_up(gpu, link))
        return NVML_ERROR_NOT_SUPPORTED;
    *type = link_of(gpu, link) == 's' ? NVML_NVLINK_DEVICE_TYPE_SWITCH : NVML_NVLINK_DEVICE_TYPE_GPU;
    return NVML_SUCCESS;
}
