/* The steps that turn hwloc's tree into an olk_topology. */
#ifndef OLK_RUNTIME_HARDWARE_TOPOLOGY_READING_H
#define OLK_RUNTIME_HARDWARE_TOPOLOGY_READING_H

#include <hwloc.h>

#include "runtime/hardware/topology/topology.h"

/* Loads a file, or this host if `path` is NULL. The caller destroys the result, which is NULL on an error. */
hwloc_topology_t olk_hwloc_load(const char *path, olk_error *error);

olk_cpu_set olk_set_from_bitmap(hwloc_const_bitmap_t bitmap);

/* Copies whole characters while they fit, and drops trailing spaces. Control characters and bytes that are
 * not UTF-8 become "?". NULL gives "". */
void olk_copy_printable(char *to, size_t size, const char *text);

/* Returns the number of the package (socket) that holds the object, or -1. */
int olk_package_holding(hwloc_topology_t tree, hwloc_obj_t object);

/* With `nvml` this also asks the driver, which knows the NVLinks, and knows the GPUs even where a sandbox
 * hides the PCI bus. */
olk_status olk_read_devices(olk_topology *topology, hwloc_topology_t tree, bool nvml, olk_error *error);

/* Writes the object's PCI address, or that of the PCI device that it belongs to, or "" if there is none. */
void olk_address_of(hwloc_obj_t object, char pci[32]);

/* Each of these adds to `between_gpus` and `to_switches`. */
void olk_read_recorded_links(olk_topology *topology, hwloc_topology_t tree);
struct olk_nvml;
void olk_read_nvml_links(olk_topology *topology, const struct olk_nvml *nvml);

#endif
