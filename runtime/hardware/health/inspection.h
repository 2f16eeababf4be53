/* The health checks that one rank runs on its host, for `oarlock topo --check`. Nothing here is
 * collective. */
#ifndef OLK_RUNTIME_HARDWARE_HEALTH_INSPECTION_H
#define OLK_RUNTIME_HARDWARE_HEALTH_INSPECTION_H

#include <limits.h>

#include "oarlock/health.h"
#include "runtime/core/call.h"
#include "runtime/hardware/nvml.h"

struct olk_health {
    olk_health_finding *findings;
    int count, capacity;
};

/* A GPU that the bus, NVML or CUDA knows of. */
typedef struct olk_inspected_gpu {
    char subject[32]; /* its PCI address, or else its number in NVML */
    bool on_bus;
    char driver[32]; /* the kernel module that holds it, or "" */
    olk_nvml_gpu nvml;
    bool listed_by_cuda;
} olk_inspected_gpu;

typedef struct olk_inspection {
    const olk_call *call;
    olk_health_options options; /* `root` is never NULL */
    olk_health health;
    olk_inspected_gpu *gpus;
    int gpu_count, gpu_capacity;
    olk_nvml_code nvml_code; /* the result of opening NVML */
    bool bus_is_known;
    bool has_nvswitch;
} olk_inspection;

/* CUDA, as this rank finds it. */
typedef struct olk_cuda_view {
    const olk_device_table *table; /* NULL if the plug-in cannot be loaded */
    const char *absence;           /* says why it cannot */
} olk_cuda_view;

/* These add findings, and are called in this order. */
void olk_find_gpus_to_inspect(olk_inspection *host);
void olk_inspect_cuda(olk_inspection *host, olk_cuda_view cuda);
void olk_inspect_gpu_parts(olk_inspection *host);
void olk_inspect_ports(olk_inspection *host);

/* The helpers that those checks share. */

void olk_note(olk_inspection *host, olk_health_outcome outcome, const char *check, const char *subject,
              const char *format, ...) __attribute__((format(printf, 5, 6)));

/* Returns the GPU of that name, and adds it if it is new. If that fails, it raises the job's error and
 * returns NULL. */
olk_inspected_gpu *olk_inspected_gpu_named(olk_inspection *host, const char *subject);

/* Returns whether the GPU is passed through to a virtual machine. */
bool olk_is_passed_through(const olk_inspected_gpu *gpu);
void olk_inspect_nvlinks(olk_inspection *host, const olk_inspected_gpu *gpu);

typedef struct olk_pcie_width {
    int lanes, full; /* 0 if they are unknown */
} olk_pcie_width;

/* Checks each link between a PCI device and its host bridge. `own` is the width of the device's link, if its
 * driver knows that. A device that shows no link gets the outcome `without_link`. */
void olk_inspect_pcie(olk_inspection *host, const char *pci, olk_pcie_width own,
                      olk_health_outcome without_link);

/* Reading sysfs and procfs. */

typedef struct olk_sysfs_text {
    char text[PATH_MAX];
} olk_sysfs_text;

/* Returns a path below the inspection's root. */
olk_sysfs_text olk_sysfs_path(const olk_inspection *host, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Calls `visit` with the path of each entry of a folder, in order. Returns false if the folder cannot be
 * listed. */
bool olk_sysfs_visit(const char *folder, void (*visit)(void *context, const char *path), void *context);

bool olk_sysfs_has(const char *folder, const char *name);
/* Returns a file's text without its last newline, or "". */
olk_sysfs_text olk_sysfs_read(const char *folder, const char *name);
/* Returns the number that a file starts with, in C's notation, or -1. */
long olk_sysfs_number(const char *folder, const char *name);
/* Returns the path with all links resolved, or "". */
olk_sysfs_text olk_sysfs_resolve(const char *folder, const char *name);

#endif
