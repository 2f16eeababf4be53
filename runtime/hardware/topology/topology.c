/* Reads a topology's processors, and answers the public queries about a topology. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

#include "runtime/core/error.h"
#include "runtime/core/sized.h"
#include "runtime/hardware/topology/reading.h"

olk_cpu_set olk_set_from_bitmap(hwloc_const_bitmap_t bitmap) {
    olk_cpu_set set = {0};
    for (int i = hwloc_bitmap_first(bitmap); i >= 0 && i < OLK_MAX_CPUS; i = hwloc_bitmap_next(bitmap, i))
        olk_cpu_set_add(&set, i);
    return set;
}

void olk_copy_printable(char *to, size_t size, const char *text) {
    size_t used = 0;
    while (text && *text) {
        utf8proc_int32_t character;
        utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &character);
        bool printable = length > 0 && utf8proc_category(character) != UTF8PROC_CATEGORY_CC &&
                         utf8proc_category(character) != UTF8PROC_CATEGORY_CN;
        size_t kept = printable ? (size_t)length : 1;
        if (used + kept >= size)
            break;
        memcpy(to + used, printable ? text : "?", kept);
        used += kept;
        text += length > 0 ? length : 1;
    }
    while (used > 0 && to[used - 1] == ' ')
        used--;
    to[used] = '\0';
}

olk_cpu_set olk_cores_of(const olk_topology *topology, const olk_cpu_set *cpus) {
    olk_cpu_set cores = {0};
    for (int core = 0; core < topology->info.cores; core++)
        if (olk_cpu_sets_meet(&topology->cores[core].cpus, cpus))
            olk_cpu_set_add(&cores, core);
    return cores;
}

/* The userdata of each usable package points at its group. Packages are matched by their CPUs, because an
 * object may hang above the only package that it is near. */
int olk_package_holding(hwloc_topology_t tree, hwloc_obj_t object) {
    const olk_cpu_group *found = NULL;
    for (hwloc_obj_t package = NULL;
         (package = hwloc_get_next_obj_by_type(tree, HWLOC_OBJ_PACKAGE, package));) {
        if (package != object && !hwloc_bitmap_intersects(package->cpuset, object->cpuset))
            continue;
        if (found)
            return -1;
        found = package->userdata;
    }
    return found ? found->number : -1;
}

static bool has_devices(hwloc_topology_t tree, hwloc_obj_t package) {
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_pcidev(tree, device));)
        if (hwloc_get_ancestor_obj_by_type(tree, HWLOC_OBJ_PACKAGE, device) == package)
            return true;
    return false;
}

static int64_t allowed_memory(hwloc_topology_t tree, hwloc_obj_t object) {
    uint64_t bytes = 0;
    for (hwloc_obj_t node = NULL; (node = hwloc_get_next_obj_by_type(tree, HWLOC_OBJ_NUMANODE, node));)
        if (hwloc_bitmap_intersects(node->nodeset, object->nodeset) &&
            hwloc_bitmap_intersects(node->nodeset, hwloc_topology_get_allowed_nodeset(tree)))
            bytes += node->attr->numanode.local_memory;
    return (int64_t)(bytes & INT64_MAX);
}

/* As in lstopo, a NUMA node counts if its memory may be used, and a package counts if it has usable memory,
 * CPUs or devices. */
static bool is_usable(hwloc_topology_t tree, hwloc_obj_t object, const olk_cpu_set *cpus) {
    bool has_memory = hwloc_bitmap_intersects(object->nodeset, hwloc_topology_get_allowed_nodeset(tree));
    if (object->type == HWLOC_OBJ_NUMANODE)
        return has_memory;
    return olk_cpu_set_count(cpus) > 0 ||
           (object->type == HWLOC_OBJ_PACKAGE &&
            ((object->memory_arity > 0 && has_memory) || has_devices(tree, object)));
}

static olk_cpu_group *read_groups(const olk_topology *topology, hwloc_topology_t tree, int depth,
                                  int *count) {
    olk_cpu_group *groups = calloc(hwloc_get_nbobjs_by_depth(tree, depth) + 1, sizeof *groups);
    int found = 0;
    for (hwloc_obj_t object = NULL; groups && (object = hwloc_get_next_obj_by_depth(tree, depth, object));) {
        olk_cpu_set cpus = olk_set_from_bitmap(object->cpuset);
        olk_cpu_set_restrict(&cpus, &topology->info.cpus);
        if (!is_usable(tree, object, &cpus))
            continue;
        bool is_node = object->type == HWLOC_OBJ_NUMANODE, is_package = object->type == HWLOC_OBJ_PACKAGE;
        groups[found] = (olk_cpu_group){
            .number = is_node ? (int)object->os_index : found,
            .package = is_package ? found : olk_package_holding(tree, object),
            .cores = 1,
            .memory_bytes = is_node || is_package ? allowed_memory(tree, object) : 0,
            .cpus = cpus,
        };
        object->userdata = &groups[found++];
    }
    *count = found;
    return groups;
}

static void count_cores(const olk_topology *topology, olk_cpu_group *groups, int count) {
    for (int i = 0; i < count; i++) {
        olk_cpu_set cores = olk_cores_of(topology, &groups[i].cpus);
        groups[i].cores = olk_cpu_set_count(&cores);
    }
}

static olk_status read_processors(olk_topology *topology, hwloc_topology_t tree, const olk_cpu_set *more_cpus,
                                  olk_error *error) {
    olk_topology_info *info = &topology->info;
    hwloc_obj_t root = hwloc_get_root_obj(tree), package = hwloc_get_obj_by_type(tree, HWLOC_OBJ_PACKAGE, 0);
    olk_cpu_set online = olk_set_from_bitmap(root->cpuset);
    if (hwloc_bitmap_next(root->cpuset, OLK_MAX_CPUS - 1) >= 0 ||
        hwloc_get_nbobjs_by_type(tree, HWLOC_OBJ_CORE) > OLK_MAX_CPUS)
        return olk_error_set(error, OLK_ERROR_UNSUPPORTED, "the machine numbers its CPUs beyond %d",
                             OLK_MAX_CPUS - 1);
    info->cpus = olk_set_from_bitmap(hwloc_topology_get_allowed_cpuset(tree));
    if (more_cpus && topology->is_this_host)
        olk_cpu_set_include(&info->cpus, more_cpus);
    olk_cpu_set_restrict(&info->cpus, &online);
    info->memory_bytes = allowed_memory(tree, root);
    olk_copy_printable(info->host, sizeof info->host, hwloc_obj_get_info_by_name(root, "HostName"));
    const char *model = hwloc_obj_get_info_by_name(package ? package : root, "CPUModel");
    olk_copy_printable(info->processor, sizeof info->processor, model ? model : "unnamed processor");

    int package_depth = hwloc_get_type_depth(tree, HWLOC_OBJ_PACKAGE);
    int core_depth = hwloc_get_type_or_below_depth(tree, HWLOC_OBJ_CORE);
    topology->packages = read_groups(topology, tree, package_depth, &info->packages);
    topology->cores = read_groups(topology, tree, core_depth, &info->cores);
    topology->numa_nodes = read_groups(topology, tree, HWLOC_TYPE_DEPTH_NUMANODE, &info->numa_nodes);
    if (!topology->packages || !topology->cores || !topology->numa_nodes)
        return olk_error_no_host_memory(error);
    if (info->cores == 0)
        return olk_error_set(error, OLK_ERROR_PARSE, "the machine has no CPU that may be used");
    count_cores(topology, topology->packages, info->packages);
    count_cores(topology, topology->numa_nodes, info->numa_nodes);
    return OLK_OK;
}

olk_topology *olk_topology_read(const char *path, bool with_nvml, const olk_cpu_set *more_cpus,
                                olk_error *error) {
    hwloc_topology_t tree = olk_hwloc_load(path, error);
    if (!tree)
        return NULL;
    olk_topology *topology = calloc(1, sizeof *topology);
    if (topology) {
        topology->info = (olk_topology_info)OLK_TOPOLOGY_INFO_INIT;
        topology->is_this_host = !path && hwloc_topology_is_thissystem(tree);
    } else {
        olk_error_no_host_memory(error);
    }
    bool read = topology && read_processors(topology, tree, more_cpus, error) == OLK_OK &&
                olk_read_devices(topology, tree, topology->is_this_host && with_nvml, error) == OLK_OK;
    hwloc_topology_destroy(tree);
    if (read)
        return topology;
    olk_topology_close(topology);
    return NULL;
}

olk_topology *olk_topology_open(const char *path, olk_error *error) {
    const bool with_nvml = true;
    return olk_topology_read(path, with_nvml, NULL, error);
}

void olk_topology_close(olk_topology *topology) {
    if (!topology)
        return;
    free(topology->packages);
    free(topology->numa_nodes);
    free(topology->cores);
    free(topology->devices);
    free(topology->between_gpus);
    free(topology);
}

olk_status olk_topology_describe(const olk_topology *topology, olk_topology_info *info) {
    return topology ? olk_sized_write(info, &topology->info) : OLK_ERROR_ARGUMENT;
}

const olk_cpu_group *olk_topology_package(const olk_topology *topology, int index) {
    return topology && index >= 0 && index < topology->info.packages ? &topology->packages[index] : NULL;
}

const olk_cpu_group *olk_topology_numa_node(const olk_topology *topology, int index) {
    return topology && index >= 0 && index < topology->info.numa_nodes ? &topology->numa_nodes[index] : NULL;
}

const olk_cpu_group *olk_topology_core(const olk_topology *topology, int index) {
    return topology && index >= 0 && index < topology->info.cores ? &topology->cores[index] : NULL;
}

const olk_pci_device *olk_topology_device(const olk_topology *topology, int index) {
    bool exists = topology && index >= 0 && index < topology->info.gpus + topology->info.nics;
    return exists ? &topology->devices[index].about : NULL;
}

int olk_topology_find(const olk_topology *topology, const char *pci) {
    for (int i = 0; pci && olk_topology_device(topology, i); i++)
        if (strcasecmp(topology->devices[i].about.pci, pci) == 0)
            return i;
    return -1;
}
