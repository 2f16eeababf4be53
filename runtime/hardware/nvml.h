/* Reads this host's GPUs through NVML, NVIDIA's management library. NVML comes with the driver, so it is
 * loaded at run time. CUDA_VISIBLE_DEVICES hides nothing from it, but a cgroup or a container does. */
#ifndef OLK_RUNTIME_HARDWARE_NVML_H
#define OLK_RUNTIME_HARDWARE_NVML_H

#include <stdbool.h>
#include <stdint.h>

/* These are the NVML return codes that Oarlock tells apart. */
typedef enum olk_nvml_code {
    OLK_NVML_SUCCESS = 0,
    OLK_NVML_INVALID_ARGUMENT = 2,
    OLK_NVML_NOT_SUPPORTED = 3,
    OLK_NVML_NO_PERMISSION = 4,
    OLK_NVML_NOT_FOUND = 6,
    OLK_NVML_INSUFFICIENT_POWER = 8,
    OLK_NVML_DRIVER_NOT_LOADED = 9,
    OLK_NVML_IRQ_ISSUE = 11,
    OLK_NVML_LIBRARY_NOT_FOUND = 12,
    OLK_NVML_FUNCTION_NOT_FOUND = 13,
    OLK_NVML_GPU_IS_LOST = 15,
    OLK_NVML_RESET_REQUIRED = 16,
    OLK_NVML_OPERATING_SYSTEM = 17,
    OLK_NVML_VERSION_MISMATCH = 18,
    OLK_NVML_UNKNOWN = 999
} olk_nvml_code;

/* A value read from NVML, which is 0 unless `code` is success. */
typedef struct olk_nvml_reading {
    olk_nvml_code code;
    uint64_t value;
} olk_nvml_reading;

typedef enum olk_nvlink_end {
    OLK_NVLINK_TO_GPU = 0,
    OLK_NVLINK_TO_CPU = 1, /* IBM's POWER */
    OLK_NVLINK_TO_SWITCH = 2,
    OLK_NVLINK_TO_UNKNOWN = 0xff
} olk_nvlink_end;

/* The members after `up` are set only for a link that is up. */
typedef struct olk_nvlink {
    bool up; /* or asleep; an unconnected link is down, just as a broken one is */
    olk_nvlink_end end;
    char remote_pci[32];    /* "" if it is not known. A switch need not be on this host's bus. */
    double gigabytes_per_s; /* each way, from its version's data sheet; 0 if that is not known */
} olk_nvlink;

#define OLK_MAX_NVLINKS 36

typedef struct olk_nvml_gpu {
    olk_nvml_code access; /* unless this is success, every reading has the same code */
    char pci[32];         /* "0000:3b:00.0"; "" for one that could not be reached by its index */
    char name[96];
    char uuid[96]; /* "GPU-d3977428-..." */
    olk_nvml_reading memory_bytes;
    olk_nvml_reading partitioned; /* by MIG */
    olk_nvml_reading pcie_width;
    olk_nvml_reading pcie_full_width; /* the GPU's maximum; its slot may have fewer lanes */
    olk_nvml_reading ecc_enabled;
    olk_nvml_reading uncorrected;      /* ECC errors since the driver was loaded */
    olk_nvml_reading uncorrected_ever; /* ECC errors over the GPU's lifetime */
    olk_nvml_reading remap_pending;    /* a bad row of memory is in use until the GPU is reset */
    olk_nvml_reading remap_failed;
    olk_nvml_code nvlink_code; /* success, unless some link's state could not be read */
    int nvlink_count;
    olk_nvlink nvlinks[OLK_MAX_NVLINKS];
} olk_nvml_gpu;

typedef struct olk_nvml olk_nvml;

/* Returns a session that the caller closes, or NULL with the reason in `code`, which may be NULL. */
olk_nvml *olk_nvml_open(olk_nvml_code *code);
void olk_nvml_close(olk_nvml *nvml);

/* The count may include GPUs that cannot be reached. NVML's order is not CUDA's. */
int olk_nvml_count(const olk_nvml *nvml);
void olk_nvml_read_index(const olk_nvml *nvml, int index, olk_nvml_gpu *gpu);
void olk_nvml_read_pci(const olk_nvml *nvml, const char *pci, olk_nvml_gpu *gpu);

/* Fills in a GPU of which nothing could be read, for the reason in `code`. */
void olk_nvml_unread(olk_nvml_code code, const char *pci, olk_nvml_gpu *gpu);

/* Explains a code, as a clause for a message. */
typedef struct olk_nvml_text {
    char text[80];
} olk_nvml_text;
olk_nvml_text olk_nvml_explain(olk_nvml_code code);

#endif
