/* A host's topology as plain data. hwloc and NVML are needed only while it is being read. */
#ifndef OLK_RUNTIME_HARDWARE_TOPOLOGY_TOPOLOGY_H
#define OLK_RUNTIME_HARDWARE_TOPOLOGY_TOPOLOGY_H

#include "runtime/hardware/affinity/cpu_set.h"

#define OLK_MAX_GPUS 128
#define OLK_MAX_NICS 256 /* more are virtual functions, and are left out */
#define OLK_MAX_BRIDGES 32
#define OLK_VENDOR_NVIDIA 0x10de

/* Parallel links of one kind, with their total bandwidth. */
typedef struct olk_link_bundle {
    int links;
    double bytes_per_second;
} olk_link_bundle;

typedef struct olk_attached_device {
    olk_pci_device about;
    int model; /* the PCI device id */
    bool is_gpu, is_infiniband;
    int cuda_number;                   /* as the file records it, or -1 */
    olk_cpu_set numa_nodes;            /* the nodes near it */
    int bridge_count;                  /* 0 if its place on the bus is unknown */
    uint64_t bridges[OLK_MAX_BRIDGES]; /* from the host bridge down */
    olk_link_bundle to_switches;
} olk_attached_device;

struct olk_topology {
    olk_topology_info info;
    bool is_this_host; /* false for a file, even one that hwloc's environment variables name */
    olk_cpu_group *packages, *numa_nodes, *cores;
    olk_attached_device *devices;
    olk_link_bundle *between_gpus; /* [gpus, gpus], by NVLink or XGMI */
};

/* Works like olk_topology_open. The CPUs in `more_cpus`, unless that is NULL, count even if they are outside
 * this process's cpuset. */
olk_topology *olk_topology_read(const char *path, bool with_nvml, const olk_cpu_set *more_cpus,
                                olk_error *error);

bool olk_is_for_cuda(const olk_attached_device *gpu);

/* Returns the indexes of the topology's cores that have any of these CPUs. */
olk_cpu_set olk_cores_of(const olk_topology *topology, const olk_cpu_set *cpus);

#endif
