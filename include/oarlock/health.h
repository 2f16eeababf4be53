/* Health checks of a job's hosts: their GPUs, PCIe links, NVLinks, network ports and memory. */
#ifndef OARLOCK_HEALTH_H
#define OARLOCK_HEALTH_H

#include "oarlock/job.h"

/* What was found on all hosts of a job. */
typedef struct olk_health olk_health;

/* How one check ended. Where the ranks of a host see different things, the highest value wins. */
typedef enum olk_health_outcome {
    OLK_HEALTH_NOT_CHECKED = 0, /* it could not be read, and may hide a fault */
    OLK_HEALTH_SKIPPED = 1,     /* there is nothing to check, as with a port that is not in use */
    OLK_HEALTH_PASSED = 2,      /* it was read, and is healthy */
    OLK_HEALTH_FAULT = 3        /* it was read, and is faulty */
} olk_health_outcome;

/* One check of one part. It grows at the end. */
typedef struct olk_health_finding {
    olk_health_outcome outcome; /* how the check ended */
    char host[64];              /* the host's name */
    char check[16];             /* "gpu", "pcie", "nvlink", "ecc" or "port" */
    char subject[80];           /* a PCI address or a port's name; "" for the host as a whole */
    char detail[320];           /* what was seen, for people */
} olk_health_finding;

/* What each host should have. A GPU or port that has vanished can be noticed only by counting. */
typedef struct olk_health_options {
    size_t size;
    int expected_gpus;  /* a host with fewer has a fault */
    int expected_ports; /* the same, for network ports that are up */
    const char *root;   /* where the host's /sys, /proc and /dev are mounted; NULL means "/" */
} olk_health_options;
#define OLK_HEALTH_OPTIONS_INIT OLK_INIT(olk_health_options)

/* Inspects every host through sysfs, NVML and the cuda plug-in, whatever the job's device. It opens each GPU
 * that the ranks see, and CUDA then holds some memory there until the process ends. Every rank gets the same
 * findings, which it destroys, or NULL if the job has an error. NULL options mean the defaults. Collective.
 */
#define olk_health_inspect(...) olk_health_inspect_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_health *olk_health_inspect_at(OLK_SITE, olk_job *job, const olk_health_options *options);

/* The findings from 0, host by host, and then NULL. They belong to `health`, which may be NULL. Local. */
OLK_API const olk_health_finding *olk_health_get(const olk_health *health, int index);

/* Frees the findings, before or after their job. NULL is allowed. Local. */
OLK_API void olk_health_destroy(olk_health *health);

#endif
