/* Works out how two devices are connected, as `nvidia-smi topo -m` shows it. */
#include <math.h>
#include <stdio.h>

#include "runtime/hardware/nvml.h"
#include "runtime/hardware/topology/reading.h"

static olk_link_bundle *between(const olk_topology *topology, int from, int to) {
    return &topology->between_gpus[from * topology->info.gpus + to];
}

static int gpu_at(const olk_topology *topology, const char *pci) {
    int device = olk_topology_find(topology, pci);
    return device < topology->info.gpus ? device : -1;
}

static void add_links(olk_link_bundle *bundle, int links, double bytes_per_second) {
    bundle->links += links;
    bundle->bytes_per_second += bytes_per_second;
}

/* hwloc records only rates. One NVLink carries 20 GB/s on Pascal, whose device ids are 15fx, 50 from
 * Blackwell on, and 25 in between. */
static int links_for_rate(const olk_attached_device *gpu, double bytes_per_second) {
    double each = 25e9;
    if (gpu->model >> 4 == 0x15f)
        each = 20e9;
    else if (gpu->model >= 0x2900)
        each = 50e9;
    return (int)fmin(OLK_MAX_NVLINKS, fmax(1, round(bytes_per_second / each)));
}

/* The matrix's rows are GPUs, NVSwitches and, on IBM's POWER, packages. Its values are in MB/s. */
static void read_matrix(olk_topology *topology, const struct hwloc_distances_s *matrix) {
    for (unsigned column = 0; column < matrix->nbobjs; column++) {
        char pci[32];
        olk_address_of(matrix->objs[column], pci);
        int to = gpu_at(topology, pci);
        bool is_switch = to < 0 && matrix->objs[column]->type == HWLOC_OBJ_PCI_DEVICE;
        if (is_switch)
            topology->info.nvswitches++;
        for (unsigned row = 0; row < matrix->nbobjs && (to >= 0 || is_switch); row++) {
            double rate = 1e6 * (double)matrix->values[row * matrix->nbobjs + column];
            olk_address_of(matrix->objs[row], pci);
            int from = rate > 0 ? gpu_at(topology, pci) : -1;
            if (from < 0 || from == to)
                continue;
            olk_attached_device *gpu = &topology->devices[from];
            olk_link_bundle *bundle = is_switch ? &gpu->to_switches : between(topology, from, to);
            add_links(bundle, links_for_rate(gpu, rate), rate);
        }
    }
}

static bool read_matrix_named(olk_topology *topology, hwloc_topology_t tree, const char *name) {
    struct hwloc_distances_s *matrix;
    unsigned count = 1;
    if (hwloc_distances_get_by_name(tree, name, &count, &matrix, 0) != 0 || count == 0)
        return false;
    read_matrix(topology, matrix);
    hwloc_distances_release(tree, matrix);
    return true;
}

void olk_read_recorded_links(olk_topology *topology, hwloc_topology_t tree) {
    topology->info.nvlinks_are_known = read_matrix_named(topology, tree, "NVLinkBandwidth");
    read_matrix_named(topology, tree, "XGMIBandwidth");
}

static bool ends_at_switch(const olk_nvlink *link, int peer) {
    return link->end == OLK_NVLINK_TO_SWITCH || (link->end == OLK_NVLINK_TO_UNKNOWN && peer < 0);
}

void olk_read_nvml_links(olk_topology *topology, const struct olk_nvml *nvml) {
    for (int from = 0; from < topology->info.gpus; from++) {
        olk_nvml_gpu seen;
        olk_nvml_read_pci(nvml, topology->devices[from].about.pci, &seen);
        topology->info.nvlinks_are_known |= seen.access == OLK_NVML_SUCCESS;
        for (const olk_nvlink *link = seen.nvlinks; link < seen.nvlinks + seen.nvlink_count; link++) {
            int to = link->up ? gpu_at(topology, link->remote_pci) : -1;
            if (link->up && ends_at_switch(link, to))
                add_links(&topology->devices[from].to_switches, 1, 1e9 * link->gigabytes_per_s);
            else if (to >= 0)
                add_links(between(topology, from, to), 1, 1e9 * link->gigabytes_per_s);
        }
    }
}

/* A switch is two levels of bridges: one port towards the host, and below it a port for each device. */
static olk_link_kind path_on_bus(const olk_attached_device *a, const olk_attached_device *b) {
    int shared = 0;
    while (shared < a->bridge_count && shared < b->bridge_count && a->bridges[shared] == b->bridges[shared])
        shared++;
    if (shared > 1)
        return a->bridge_count - shared <= 1 && b->bridge_count - shared <= 1 ? OLK_LINK_PCIE_SWITCH
                                                                              : OLK_LINK_PCIE_SWITCHES;
    if (shared == 1)
        return OLK_LINK_HOST_BRIDGE;
    if (a->about.package != b->about.package)
        return OLK_LINK_PACKAGES;
    return olk_cpu_sets_equal(&a->numa_nodes, &b->numa_nodes) ? OLK_LINK_HOST_BRIDGES : OLK_LINK_NUMA_NODES;
}

static olk_link direct_link(const olk_topology *topology, int first, int second) {
    const olk_attached_device *a = &topology->devices[first], *b = &topology->devices[second];
    if (!a->is_gpu || !b->is_gpu)
        return (olk_link){0};
    /* Perhaps only one end has reported the links. */
    const olk_link_bundle *there = between(topology, first, second), *back = between(topology, second, first);
    const olk_link_bundle *direct = there->links >= back->links ? there : back;
    if (direct->links > 0 && a->about.vendor != OLK_VENDOR_NVIDIA)
        return (olk_link){OLK_LINK_XGMI, .bytes_per_second = direct->bytes_per_second};
    const olk_link_bundle *switched =
        a->to_switches.links < b->to_switches.links ? &a->to_switches : &b->to_switches;
    int links = direct->links + switched->links;
    olk_link link = {.nvlinks = links,
                     .bytes_per_second = direct->bytes_per_second + switched->bytes_per_second};
    if (links > 0)
        link.kind = switched->links > 0 ? OLK_LINK_NVSWITCH : OLK_LINK_NVLINK;
    return link;
}

olk_link olk_topology_link(const olk_topology *topology, int first, int second) {
    static const char *const names[] = {"",    "SYS",  "SYS", "NODE", "PHB", "PXB",
                                        "PIX", "XGMI", "NV",  "NV",   "X"};
    const olk_pci_device *a = olk_topology_device(topology, first),
                         *b = olk_topology_device(topology, second);
    if (!a || !b)
        return (olk_link){0};
    olk_link link =
        first == second ? (olk_link){.kind = OLK_LINK_SELF} : direct_link(topology, first, second);
    if (link.kind == OLK_LINK_NONE) {
        link.kind = path_on_bus(&topology->devices[first], &topology->devices[second]);
        link.bytes_per_second = fmin(a->pcie_bytes_per_second, b->pcie_bytes_per_second);
    }
    snprintf(link.name, sizeof link.name, link.nvlinks ? "%s%d" : "%s", names[link.kind], link.nvlinks);
    return link;
}
