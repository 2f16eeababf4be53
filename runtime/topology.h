/* This host's cores and GPUs as hwloc sees them, and how the ranks on it share them. */
#ifndef OLK_RUNTIME_TOPOLOGY_H
#define OLK_RUNTIME_TOPOLOGY_H

#include "oarlock/topology.h"

/* `with_pci` also finds where GPUs sit, which is slower. The caller closes the result, which may be NULL. */
olk_topology *olk_host_open(bool with_pci, olk_error *error);
void olk_host_close(olk_topology *topology);

const char *olk_topology_processor(const olk_topology *topology);

/* The cores that the job was given on this host, whatever this process is bound to. */
int olk_topology_cores(const olk_topology *topology);

/* Sets cores[i] to 1 if the process may run on the core whose first CPU has OS index i, and else to 0. */
void olk_topology_mark_bound(const olk_topology *topology, int32_t cores[OLK_MAX_CPUS]);

/* Whether the PCI device is attached to the part of the host that the process is bound to. */
bool olk_topology_is_near(const olk_topology *topology, const char *pci);

/* Threads for a rank bound to the cores in `mine`, where `users` counts the ranks that are bound to each. */
int olk_share_cores(const int32_t mine[OLK_MAX_CPUS], const int32_t users[OLK_MAX_CPUS]);

/* The GPU of one of a host's ranks, which all see the same `gpus`. Bit g of near[r] says that GPU g is near
 * rank r. Ranks get a GPU each while there are enough, a near one where they can. */
#define OLK_MAX_GPUS 64
int olk_assign_gpu(const uint64_t *near, int ranks, int gpus, int rank);

#endif
