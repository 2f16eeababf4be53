/* A machine's topology (its cores, GPUs and NICs, and the links between them) and each rank's affinity. The
 * names in this header call one rank's cores, GPU and NIC its "seat", and all the seats of a host a
 * "seating".
 *
 * Everything is local unless it says otherwise. A pointer to a struct or a string belongs to the object that
 * it came from, and such structs grow at the end. Functions that take an index return NULL if there is no
 * such part. */
#ifndef OARLOCK_TOPOLOGY_H
#define OARLOCK_TOPOLOGY_H

#include "oarlock/job.h"

/* CPUs, which are hardware threads, by the operating system's numbers. CPU i is bit i % 64 of word i / 64. */
#define OLK_MAX_CPUS 8192
typedef struct olk_cpu_set {
    uint64_t words[OLK_MAX_CPUS / 64]; /* a bit for each */
} olk_cpu_set;

/* The lowest CPU of the set above `previous`, or -1. Start from -1. */
OLK_API int olk_cpu_set_next(const olk_cpu_set *set, int previous);

/* Writes the set as in "0-15,32-47", as snprintf would. */
OLK_API int olk_cpu_set_format(const olk_cpu_set *set, char *text, size_t size);

/* One host. Of its processors it has only what is online and inside the cpuset. */
typedef struct olk_topology olk_topology;

/* The host as a whole. Text that came from a file is valid UTF-8, with no control characters. */
typedef struct olk_topology_info {
    size_t size;
    char host[64];          /* or "" */
    char processor[128];    /* its model's name */
    int packages;           /* sockets */
    int numa_nodes;         /* over all packages */
    int cores;              /* over all packages */
    int gpus;               /* of any vendor */
    int nics;               /* network interface cards */
    int nvswitches;         /* that join the GPUs */
    int cuda_gpus;          /* NVIDIA's that the process may open, before CUDA_VISIBLE_DEVICES */
    bool nvlink;            /* there are several of those, and NVLink joins every pair */
    bool nvlinks_are_known; /* false if neither NVML nor the file tells of them: links are then PCIe's */
    int64_t memory_bytes;   /* over all NUMA nodes */
    olk_cpu_set cpus;       /* all that it has */
} olk_topology_info;
#define OLK_TOPOLOGY_INFO_INIT OLK_INIT(olk_topology_info)

/* A package, a NUMA node or a core. */
typedef struct olk_cpu_group {
    int number;           /* the operating system's for a NUMA node, and else its place among its kind */
    int package;          /* that holds it, or -1 */
    int cores;            /* among `cpus` */
    int64_t memory_bytes; /* 0 for a core */
    olk_cpu_set cpus;     /* that it has */
} olk_cpu_group;

/* A GPU or a NIC. A NIC is a PCI function that has an interface. */
typedef struct olk_pci_device {
    char pci[32];       /* "0000:3b:00.0" */
    char name[128];     /* the model, or else the vendor and the device's id */
    char interface[64]; /* of a NIC: its RDMA device, as "mlx5_0", or else its network interface */
    char uuid[64];      /* of a GPU, as "GPU-d3977428-...", or "" */
    int vendor;         /* PCI's id, as 0x10de */
    int package;        /* -1 unless it is attached to just one */
    int numa_node;      /* the operating system's number of the first that is near it; -1 if all are alike */
    bool rdma;          /* a NIC that has an RDMA device */
    bool down;          /* a NIC of which no port is active */
    bool withheld;      /* a GPU that NVML does not show this process, as under a control group */
    int64_t memory_bytes;         /* of a GPU, or 0 if that is unknown */
    double pcie_bytes_per_second; /* each way, or 0 if that is unknown */
    olk_cpu_set cpus;             /* those near it */
} olk_pci_device;

/* The fastest path between two devices, with its name in `nvidia-smi topo -m`. */
typedef enum olk_link_kind {
    OLK_LINK_NONE = 0,          /* there is no such device */
    OLK_LINK_PACKAGES = 1,      /* SYS: PCIe, and the link between sockets */
    OLK_LINK_NUMA_NODES = 2,    /* SYS: PCIe, and the link between NUMA nodes of one socket */
    OLK_LINK_HOST_BRIDGES = 3,  /* NODE: between host bridges of one NUMA node */
    OLK_LINK_HOST_BRIDGE = 4,   /* PHB */
    OLK_LINK_PCIE_SWITCHES = 5, /* PXB */
    OLK_LINK_PCIE_SWITCH = 6,   /* PIX */
    OLK_LINK_XGMI = 7,          /* XGMI, between AMD's GPUs */
    OLK_LINK_NVLINK = 8,        /* NV and the count */
    OLK_LINK_NVSWITCH = 9,      /* the same, through NVSwitches */
    OLK_LINK_SELF = 10          /* X */
} olk_link_kind;

/* The link between two devices. */
typedef struct olk_link {
    olk_link_kind kind;      /* the fastest path between them */
    int nvlinks;             /* the NVLinks on that path, or 0 */
    double bytes_per_second; /* each way, by the links' ratings; 0 if that is unknown */
    char name[8];            /* "NV6", "PIX" */
} olk_link;

/* Reads the file that `lstopo FILE.xml` wrote, or this host if `path` is NULL. The caller closes the result,
 * which is NULL on an error. */
OLK_API olk_topology *olk_topology_open(const char *path, olk_error *error);
OLK_API void olk_topology_close(olk_topology *topology);

/* Fills a struct that was set with its initialiser. */
OLK_API olk_status olk_topology_describe(const olk_topology *topology, olk_topology_info *info);

/* The packages, NUMA nodes and cores, each numbered from 0 in the order of the topology. */
OLK_API const olk_cpu_group *olk_topology_package(const olk_topology *topology, int index);
OLK_API const olk_cpu_group *olk_topology_numa_node(const olk_topology *topology, int index);
OLK_API const olk_cpu_group *olk_topology_core(const olk_topology *topology, int index);

/* Devices are numbered from 0: the GPUs and then the NICs, each in the order of their PCI addresses. */
OLK_API const olk_pci_device *olk_topology_device(const olk_topology *topology, int index);
OLK_API olk_link olk_topology_link(const olk_topology *topology, int first, int second);

/* The number of the device at a PCI address, or -1. */
OLK_API int olk_topology_find(const olk_topology *topology, const char *pci);

/* The affinity of one host's ranks, with warnings about it. */
typedef struct olk_seating olk_seating;

/* One rank's affinity: its cores, GPU and NIC. */
typedef struct olk_seat {
    int rank;          /* among all ranks */
    int tensor_group;  /* the same for all ranks of a tensor-parallel group */
    int cores;         /* among `cpus` */
    int threads;       /* for its cpu kernels */
    bool own_cores;    /* no other rank runs on `cpus` */
    char gpu[32];      /* the PCI address, or "" */
    char nic[32];      /* the PCI address of the nearest NIC, or "" */
    olk_cpu_set given; /* where the launcher or the user put the rank */
    olk_cpu_set cpus;  /* where it runs, which is inside `given` */
} olk_seat;

/* The job whose affinity is to be worked out, for one host. */
typedef struct olk_seating_options {
    size_t size;
    int ranks;                /* at most 4,096; 0 means 1 */
    int tensor_ranks;         /* 0 means 1 */
    int threads;              /* as in olk_job_options, but OMP_NUM_THREADS counts only on this host */
    const char *visible_gpus; /* as in CUDA_VISIBLE_DEVICES: numbers or UUIDs, or NULL for all */
    bool without_gpus;        /* a job on cpu */
} olk_seating_options;
#define OLK_SEATING_OPTIONS_INIT OLK_INIT(olk_seating_options)

/* Assigns cores, GPUs and NICs to ranks as a job does. On this host they stay inside the process's binding.
 * The caller destroys the result, which is NULL on an error and may outlive the topology. NULL options mean
 * the defaults. */
OLK_API olk_seating *olk_seating_create(const olk_topology *topology, const olk_seating_options *options,
                                        olk_error *error);
OLK_API void olk_seating_destroy(olk_seating *seating);

/* Each rank's affinity, in rank order, and the warnings, each of which says how to fix its cause. Both count
 * from 0. A NULL seating has neither. */
OLK_API const olk_seat *olk_seating_seat(const olk_seating *seating, int index);
OLK_API const char *olk_seating_warning(const olk_seating *seating, int index);

/* The affinity of the job's ranks on this host, with the warnings of all hosts; NULL on meta. */
OLK_API const olk_seating *olk_job_seating(const olk_job *job);

/* The same for a job that these ranks would now create with `options`, on the mesh of `job`. It opens no GPU
 * and binds nothing, and ranks that would share a GPU are only a warning. The caller destroys the result,
 * which is NULL if the job has an error. Collective. */
#define olk_job_survey(...) olk_job_survey_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_seating *olk_job_survey_at(OLK_SITE, olk_job *job, const olk_job_options *options);

#endif
