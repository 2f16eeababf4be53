#include "runtime/topology.h"

#include <errno.h>
#include <hwloc.h>
#include <stdlib.h>
#include <string.h>

struct olk_topology {
    hwloc_topology_t machine;
    hwloc_bitmap_t binding;
    int core_depth;
};

olk_topology *olk_host_open(bool with_pci, olk_error *error) {
    olk_topology *topology = calloc(1, sizeof *topology);
    enum hwloc_type_filter_e io = with_pci ? HWLOC_TYPE_FILTER_KEEP_IMPORTANT : HWLOC_TYPE_FILTER_KEEP_NONE;
    if (!topology || !(topology->binding = hwloc_bitmap_alloc()) ||
        hwloc_topology_init(&topology->machine) != 0 ||
        hwloc_topology_set_type_filter(topology->machine, HWLOC_OBJ_PCI_DEVICE, io) != 0 ||
        hwloc_topology_load(topology->machine) != 0) {
        olk_error_set(error, OLK_ERROR_BACKEND, "hwloc cannot describe this host: %s", strerror(errno));
        olk_host_close(topology);
        return NULL;
    }
    /* The calling thread's binding is the one that the kernels' threads inherit. */
    if (hwloc_get_cpubind(topology->machine, topology->binding, HWLOC_CPUBIND_THREAD) != 0)
        hwloc_bitmap_fill(topology->binding);
    topology->core_depth = hwloc_get_type_or_below_depth(topology->machine, HWLOC_OBJ_CORE);
    return topology;
}

void olk_host_close(olk_topology *topology) {
    if (!topology)
        return;
    if (topology->machine)
        hwloc_topology_destroy(topology->machine);
    hwloc_bitmap_free(topology->binding);
    free(topology);
}

const char *olk_topology_processor(const olk_topology *topology) {
    hwloc_obj_t package = hwloc_get_obj_by_type(topology->machine, HWLOC_OBJ_PACKAGE, 0);
    const char *name = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    return name ? name : "unnamed processor";
}

int olk_topology_cores(const olk_topology *topology) {
    return (int)hwloc_get_nbobjs_by_depth(topology->machine, topology->core_depth);
}

void olk_topology_mark_bound(const olk_topology *topology, int32_t cores[OLK_MAX_CPUS]) {
    memset(cores, 0, OLK_MAX_CPUS * sizeof *cores);
    hwloc_obj_t core = NULL;
    while ((core = hwloc_get_next_obj_by_depth(topology->machine, topology->core_depth, core))) {
        int first = hwloc_bitmap_first(core->cpuset);
        if (first >= 0 && first < OLK_MAX_CPUS && hwloc_bitmap_intersects(core->cpuset, topology->binding))
            cores[first] = 1;
    }
}

bool olk_topology_is_near(const olk_topology *topology, const char *pci) {
    hwloc_obj_t device = hwloc_get_pcidev_by_busidstring(topology->machine, pci);
    hwloc_obj_t parent = device ? hwloc_get_non_io_ancestor_obj(topology->machine, device) : NULL;
    return parent && hwloc_bitmap_intersects(parent->cpuset, topology->binding);
}

int olk_share_cores(const int32_t mine[OLK_MAX_CPUS], const int32_t users[OLK_MAX_CPUS]) {
    double share = 1e-6; /* so that three thirds make one */
    for (int i = 0; i < OLK_MAX_CPUS; i++)
        if (mine[i])
            share += 1.0 / users[i];
    return share < 1 ? 1 : (int)share;
}

int olk_assign_gpu(const uint64_t *near, int ranks, int gpus, int rank) {
    uint64_t unused = gpus < OLK_MAX_GPUS ? ((uint64_t)1 << gpus) - 1 : UINT64_MAX;
    int unserved_before = 0;
    for (int other = 0; other < ranks; other++) {
        uint64_t choices = near[other] & unused;
        if (choices && other == rank)
            return __builtin_ctzll(choices);
        unused &= ~(choices & -choices);
        unserved_before += !choices && other < rank;
    }
    for (; unused && unserved_before > 0; unserved_before--)
        unused &= unused - 1;
    return unused ? __builtin_ctzll(unused) : unserved_before % gpus;
}
