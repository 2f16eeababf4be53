/* Finds the GPUs and the NICs among the PCI devices. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/hardware/nvml.h"
#include "runtime/hardware/topology/reading.h"

enum {
    VENDOR_AMD = 0x1002,
    BASE_CLASS_NETWORK = 0x02,
    BASE_CLASS_DISPLAY = 0x03,
    BASE_CLASS_ACCELERATOR = 0x12,
    CLASS_INFINIBAND = 0x0207,
    CLASS_VGA = 0x0300,
    CLASS_SERIAL_INFINIBAND = 0x0c06
};
#define PORT_ACTIVE "4"

/* Returns the first of the device's interfaces whose name starts with `prefix`. */
static hwloc_obj_t interface_named(hwloc_obj_t device, const char *prefix) {
    for (hwloc_obj_t child = device->io_first_child; child; child = child->next_sibling)
        if (child->name && strncmp(child->name, prefix, strlen(prefix)) == 0)
            return child;
    return NULL;
}

static hwloc_obj_t interface_of_type(hwloc_obj_t device, hwloc_obj_osdev_type_t type) {
    for (hwloc_obj_t child = device->io_first_child; child; child = child->next_sibling)
        if (child->type == HWLOC_OBJ_OS_DEVICE && child->attr->osdev.type == type)
            return child;
    return NULL;
}

static const char *interface_info(hwloc_obj_t device, const char *key) {
    const char *value = NULL;
    for (hwloc_obj_t child = device->io_first_child; child && !value; child = child->next_sibling)
        value = hwloc_obj_get_info_by_name(child, key);
    return value;
}

/* A board's management chip is a VGA device, sometimes AMD's, that hwloc also calls a GPU. Those are left
 * out. */
static bool is_gpu(hwloc_obj_t device) {
    const struct hwloc_pcidev_attr_s *pci = &device->attr->pcidev;
    int base_class = pci->class_id >> 8;
    if (base_class != BASE_CLASS_DISPLAY && base_class != BASE_CLASS_ACCELERATOR)
        return false;
    return pci->vendor_id == OLK_VENDOR_NVIDIA ||
           (pci->vendor_id == VENDOR_AMD && pci->class_id != CLASS_VGA) || interface_named(device, "rsmi") ||
           interface_named(device, "ze");
}

static hwloc_obj_t network_interface(hwloc_obj_t device) {
    hwloc_obj_t rdma = interface_of_type(device, HWLOC_OBJ_OSDEV_OPENFABRICS);
    return rdma ? rdma : interface_of_type(device, HWLOC_OBJ_OSDEV_NETWORK);
}

/* A PCI function with no interface has no driver, or is a virtual function that was given to a virtual
 * machine. Some files record no interfaces at all, and then every function counts. */
static bool is_nic(hwloc_topology_t tree, hwloc_obj_t device) {
    int class_id = device->attr->pcidev.class_id;
    return (class_id >> 8 == BASE_CLASS_NETWORK || class_id == CLASS_SERIAL_INFINIBAND) &&
           (network_interface(device) || !hwloc_get_next_osdev(tree, NULL));
}

void olk_address_of(hwloc_obj_t object, char pci[32]) {
    while (object && object->type != HWLOC_OBJ_PCI_DEVICE)
        object = object->parent;
    pci[0] = '\0';
    if (object)
        snprintf(pci, 32, "%04x:%02x:%02x.%x", (unsigned)object->attr->pcidev.domain,
                 object->attr->pcidev.bus, object->attr->pcidev.dev, object->attr->pcidev.func);
}

static const char *vendor_name(int vendor) {
    if (vendor == OLK_VENDOR_NVIDIA)
        return "NVIDIA";
    return vendor == VENDOR_AMD ? "AMD" : "device";
}

static void read_name(hwloc_obj_t device, olk_pci_device *about) {
    const char *name = interface_info(device, "GPUModel");
    if (!name)
        name = hwloc_obj_get_info_by_name(device, "PCIDevice");
    olk_copy_printable(about->name, sizeof about->name, name);
    if (!about->name[0])
        snprintf(about->name, sizeof about->name, "%s %04x:%04x", vendor_name(about->vendor), about->vendor,
                 device->attr->pcidev.device_id);
}

static void read_gpu(hwloc_obj_t device, olk_attached_device *gpu) {
    olk_copy_printable(gpu->about.uuid, sizeof gpu->about.uuid, interface_info(device, "NVIDIAUUID"));
    const char *kibibytes = interface_info(device, "CUDAGlobalMemorySize");
    if (!kibibytes)
        kibibytes = interface_info(device, "RSMIVRAMSize");
    gpu->about.memory_bytes = kibibytes ? (int64_t)(strtoull(kibibytes, NULL, 10) * 1024 & INT64_MAX) : 0;
    hwloc_obj_t cuda = interface_named(device, "cuda");
    if (cuda)
        gpu->cuda_number = (int)strtol(cuda->name + strlen("cuda"), NULL, 10);
}

static void read_nic(hwloc_obj_t device, olk_attached_device *nic) {
    hwloc_obj_t interface = network_interface(device);
    olk_copy_printable(nic->about.interface, sizeof nic->about.interface, interface ? interface->name : NULL);
    int class_id = device->attr->pcidev.class_id;
    nic->is_infiniband = class_id == CLASS_INFINIBAND || class_id == CLASS_SERIAL_INFINIBAND;
    nic->about.rdma = interface && interface->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS;
    const char *first = interface_info(device, "Port1State"), *second = interface_info(device, "Port2State");
    nic->about.down =
        first && strcmp(first, PORT_ACTIVE) != 0 && !(second && strcmp(second, PORT_ACTIVE) == 0);
}

static void read_locality(const olk_topology *topology, hwloc_topology_t tree, hwloc_obj_t holder,
                          olk_attached_device *device) {
    olk_pci_device *about = &device->about;
    about->cpus = olk_set_from_bitmap(holder->cpuset);
    olk_cpu_set_restrict(&about->cpus, &topology->info.cpus);
    about->package = olk_package_holding(tree, holder);
    device->numa_nodes = olk_set_from_bitmap(holder->nodeset);
    bool is_anywhere = !holder->parent && olk_cpu_set_count(&device->numa_nodes) > 1;
    about->numa_node = is_anywhere ? -1 : olk_cpu_set_next(&device->numa_nodes, -1);
}

static void note_bridges(hwloc_obj_t object, olk_attached_device *device) {
    int count = 0;
    for (hwloc_obj_t above = object->parent; above->type == HWLOC_OBJ_BRIDGE; above = above->parent)
        count++;
    device->bridge_count = (int)olk_min_i64(count, OLK_MAX_BRIDGES);
    hwloc_obj_t above = object->parent;
    for (int depth = count - 1; depth >= 0; depth--) {
        if (depth < OLK_MAX_BRIDGES)
            device->bridges[depth] = above->gp_index;
        above = above->parent;
    }
}

static void read_device(const olk_topology *topology, hwloc_topology_t tree, hwloc_obj_t object,
                        olk_attached_device *device) {
    const struct hwloc_pcidev_attr_s *pci = &object->attr->pcidev;
    *device = (olk_attached_device){.model = pci->device_id, .is_gpu = is_gpu(object), .cuda_number = -1};
    device->about.vendor = pci->vendor_id;
    device->about.pcie_bytes_per_second =
        pci->linkspeed > 0 && pci->linkspeed < 1e6 ? 1e9 * pci->linkspeed : 0;
    olk_address_of(object, device->about.pci);
    read_name(object, &device->about);
    read_locality(topology, tree, hwloc_get_non_io_ancestor_obj(tree, object), device);
    note_bridges(object, device);
    if (device->is_gpu)
        read_gpu(object, device);
    else
        read_nic(object, device);
}

/* If there is no room for all PCI functions, this keeps the lowest-numbered ones of every NIC. */
static void add_nics(olk_topology *topology, hwloc_topology_t tree) {
    olk_topology_info *info = &topology->info;
    for (int function = 0; function < 256; function++)
        for (hwloc_obj_t object = NULL;
             info->nics < OLK_MAX_NICS && (object = hwloc_get_next_pcidev(tree, object));)
            if ((object->attr->pcidev.dev << 3 | object->attr->pcidev.func) == function &&
                is_nic(tree, object))
                read_device(topology, tree, object, &topology->devices[info->gpus + info->nics++]);
}

static void add_nvml_gpus(olk_topology *topology, hwloc_topology_t tree, const olk_nvml *nvml) {
    for (int i = 0; i < topology->info.gpus; i++)
        topology->devices[i].about.withheld = topology->devices[i].about.vendor == OLK_VENDOR_NVIDIA;
    for (int i = 0, count = olk_nvml_count(nvml); i < count && topology->info.gpus < OLK_MAX_GPUS; i++) {
        olk_nvml_gpu seen;
        olk_nvml_read_index(nvml, i, &seen);
        if (seen.access != OLK_NVML_SUCCESS)
            continue;
        int index = olk_topology_find(topology, seen.pci);
        bool is_new = index < 0;
        if (is_new)
            index = topology->info.gpus++;
        olk_attached_device *gpu = &topology->devices[index];
        if (is_new) {
            *gpu =
                (olk_attached_device){.about.vendor = OLK_VENDOR_NVIDIA, .is_gpu = true, .cuda_number = -1};
            olk_copy_printable(gpu->about.pci, sizeof gpu->about.pci, seen.pci);
            read_locality(topology, tree, hwloc_get_root_obj(tree), gpu);
        }
        gpu->about.withheld = false;
        gpu->about.memory_bytes = (int64_t)seen.memory_bytes.value;
        olk_copy_printable(gpu->about.name, sizeof gpu->about.name, seen.name);
        olk_copy_printable(gpu->about.uuid, sizeof gpu->about.uuid, seen.uuid);
    }
}

/* Sorts GPUs before NICs, and then by address. Lengths are compared first, because a PCI domain may have more
 * than four digits. */
static int compare_devices(const void *first, const void *second) {
    const olk_attached_device *a = first, *b = second;
    if (a->is_gpu != b->is_gpu)
        return a->is_gpu ? -1 : 1;
    int longer = (int)strlen(a->about.pci) - (int)strlen(b->about.pci);
    return longer != 0 ? longer : strcmp(a->about.pci, b->about.pci);
}

bool olk_is_for_cuda(const olk_attached_device *gpu) {
    return gpu->about.vendor == OLK_VENDOR_NVIDIA && !gpu->about.withheld;
}

static void summarise_gpus(olk_topology *topology) {
    olk_topology_info *info = &topology->info;
    bool all_joined = true;
    for (int a = 0; a < info->gpus; a++) {
        if (!olk_is_for_cuda(&topology->devices[a]))
            continue;
        info->cuda_gpus++;
        for (int b = 0; b < a; b++)
            if (olk_is_for_cuda(&topology->devices[b]))
                all_joined &= olk_topology_link(topology, a, b).nvlinks > 0;
    }
    info->nvlink = all_joined && info->cuda_gpus > 1;
}

olk_status olk_read_devices(olk_topology *topology, hwloc_topology_t tree, bool with_nvml, olk_error *error) {
    olk_topology_info *info = &topology->info;
    topology->devices = calloc(OLK_MAX_GPUS + OLK_MAX_NICS, sizeof *topology->devices);
    topology->between_gpus = calloc((size_t)OLK_MAX_GPUS * OLK_MAX_GPUS, sizeof *topology->between_gpus);
    if (!topology->devices || !topology->between_gpus)
        return olk_error_no_host_memory(error);
    for (hwloc_obj_t object = NULL; (object = hwloc_get_next_pcidev(tree, object));) {
        if (!is_gpu(object))
            continue;
        if (info->gpus == OLK_MAX_GPUS)
            return olk_error_set(error, OLK_ERROR_UNSUPPORTED, "the machine has more than %d GPUs",
                                 OLK_MAX_GPUS);
        read_device(topology, tree, object, &topology->devices[info->gpus++]);
    }
    olk_nvml *nvml = with_nvml ? olk_nvml_open(NULL) : NULL;
    if (nvml)
        add_nvml_gpus(topology, tree, nvml);
    add_nics(topology, tree);
    qsort(topology->devices, (size_t)info->gpus + info->nics, sizeof *topology->devices, compare_devices);
    if (nvml)
        olk_read_nvml_links(topology, nvml);
    else
        olk_read_recorded_links(topology, tree);
    olk_nvml_close(nvml);
    summarise_gpus(topology);
    return OLK_OK;
}
