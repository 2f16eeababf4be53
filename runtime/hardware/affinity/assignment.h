/* Decides each rank's affinity on a host: its GPU, its cores and its NIC. Real jobs and `oarlock topo` both
 * use this code. The public API calls one rank's affinity a seat (olk_seat), and a host's affinities a
 * seating (olk_seating). */
#ifndef OLK_RUNTIME_HARDWARE_AFFINITY_ASSIGNMENT_H
#define OLK_RUNTIME_HARDWARE_AFFINITY_ASSIGNMENT_H

#include "runtime/hardware/topology/topology.h"

/* The most serious kinds come first. */
typedef enum olk_warning_kind {
    OLK_WARN_VISIBLE_GPUS,
    OLK_WARN_SHARED_GPU,
    OLK_WARN_ONE_CORE,
    OLK_WARN_SHARED_CORES,
    OLK_WARN_FAR_GPU,
    OLK_WARN_HIDDEN_GPUS,
    OLK_WARN_SPLIT_GROUP,
    OLK_WARN_MIXED_GPUS,
    OLK_WARN_MIXED_LIBRARIES,
    OLK_WARNING_KINDS
} olk_warning_kind;

/* A GPU as a rank sees it. The identity tells apart the MIG instances of one GPU. */
typedef struct olk_seen_gpu {
    uint64_t identity;
    char pci[32];
} olk_seen_gpu;

/* What a rank has, and what it asks for. */
typedef struct olk_affinity_request {
    int rank;
    int tensor_group;
    int threads;         /* the number that it asks for, or 0 */
    int most_threads;    /* the most that it gets without asking, or 0 for no limit */
    bool keeps_binding;  /* it stays on all of `cpus` */
    bool was_narrowed;   /* `cpus` comes from another job in the process, and not from the launcher */
    bool chose_gpu;      /* it lists only its chosen GPU, but sees others */
    int other_processes; /* how many processes on the host are outside the job, if that is embedded */
    olk_cpu_set cpus;
    int gpu_count;
    const olk_seen_gpu *gpus; /* in CUDA's order */
} olk_affinity_request;

/* What a rank gets. */
typedef struct olk_assignment {
    olk_seat seat;
    int gpu;       /* an index into its request's `gpus`, or -1 */
    int gpu_users; /* how many ranks use that GPU, and so share its memory */
    int bus_users; /* how many use its PCI address; NCCL takes all MIG slices there for one GPU */
    bool binds;    /* false if it keeps its binding, or the topology is not really this host's */
} olk_assignment;

/* This holds no pointers, so that one rank can compute it and broadcast it to the others. */
struct olk_seating {
    int count;
    char processor[128];
    char warnings[OLK_WARNING_KINDS][256];
    olk_assignment assignments[];
};

size_t olk_seating_bytes(int ranks);

/* Fills a zeroed `seating`, after restricting the requests' CPUs to those of the topology. Returns false if
 * host memory runs out. */
bool olk_assign_affinities(const olk_topology *topology, olk_affinity_request *requests, int ranks,
                           olk_seating *seating);

/* Keeps the first warning of each kind. */
void olk_warn(olk_seating *seating, olk_warning_kind kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

void olk_warn_of_mixed_gpus(olk_seating *seating, int rank, const char *its_gpu, const char *first_gpu);

/* These are the steps of olk_assign_affinities, in order. */
bool olk_assign_gpus(const olk_topology *topology, const olk_affinity_request *requests,
                     olk_seating *seating);
bool olk_assign_cores(const olk_topology *topology, const olk_affinity_request *requests,
                      olk_seating *seating);
void olk_assign_nics(const olk_topology *topology, olk_seating *seating);

/* Returns the CPUs near the GPU at this PCI address, or all CPUs if the topology has no such GPU. */
const olk_cpu_set *olk_cpus_near(const olk_topology *topology, const char *gpu);

/* Lists the GPUs that CUDA_VISIBLE_DEVICES=`visible` would show, and returns how many. */
int olk_list_visible_gpus(const olk_topology *topology, const char *visible, olk_seen_gpu gpus[OLK_MAX_GPUS],
                          olk_seating *seating);

#endif
