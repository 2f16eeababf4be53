/* Finds PCIe links that run with fewer lanes than both of their ends have. Speeds are not checked, because an
 * idle link lowers its speed. */
#include <string.h>

#include "runtime/hardware/health/inspection.h"

#define MOST_LANES 32

/* A device that is absent, asleep or emulated gives 0 or all ones. */
static int read_lanes(const char *folder, const char *name) {
    long lanes = folder[0] ? olk_sysfs_number(folder, name) : 0;
    return lanes > 0 && lanes <= MOST_LANES ? (int)lanes : 0;
}

/* Returns the folder of the PCI device above this one, or "". */
static olk_sysfs_text above(const char *device) {
    olk_sysfs_text parent = device[0] ? olk_sysfs_resolve(device, "..") : (olk_sysfs_text){""};
    return parent.text[0] && olk_sysfs_has(parent.text, "vendor") ? parent : (olk_sysfs_text){""};
}

/* A slot that was built narrow is not a fault. A port that claims fewer lanes than its link uses is emulated,
 * and is ignored. */
static olk_pcie_width within_slot(const char *device, olk_pcie_width link) {
    int port = read_lanes(above(device).text, "max_link_width");
    if (port > 0 && port >= link.lanes && port < link.full)
        link.full = port;
    return link;
}

/* Reads the link from a device to the port above it. */
static olk_pcie_width read_link(const char *device) {
    return within_slot(device, (olk_pcie_width){read_lanes(device, "current_link_width"),
                                                read_lanes(device, "max_link_width")});
}

/* Inside a PCIe switch, the downstream port above a device hangs from an upstream port, whose own link leads
 * towards the host. */
static bool find_narrow_switch(olk_inspection *host, const char *pci, const char *device) {
    for (olk_sysfs_text port = above(above(device).text); port.text[0]; port = above(above(port.text).text)) {
        olk_pcie_width link = read_link(port.text);
        if (link.lanes > 0 && link.lanes < link.full) {
            olk_note(host, OLK_HEALTH_FAULT, "pcie", pci, "the switch at %s above it runs at x%d of x%d",
                     basename(port.text), link.lanes, link.full);
            return true;
        }
    }
    return false;
}

void olk_inspect_pcie(olk_inspection *host, const char *pci, olk_pcie_width own,
                      olk_health_outcome without_link) {
    olk_sysfs_text device = olk_sysfs_resolve(olk_sysfs_path(host, "sys/bus/pci/devices").text, pci);
    olk_pcie_width link =
        own.lanes > 0 && own.full > 0 ? within_slot(device.text, own) : read_link(device.text);
    bool known = link.lanes > 0 && link.full > 0;
    if (known && link.lanes < link.full)
        olk_note(host, OLK_HEALTH_FAULT, "pcie", pci, "its link runs at x%d of x%d", link.lanes, link.full);
    else if (find_narrow_switch(host, pci, device.text))
        return;
    else if (known)
        olk_note(host, OLK_HEALTH_PASSED, "pcie", pci, "its link runs at x%d", link.lanes);
    else if (without_link == OLK_HEALTH_NOT_CHECKED)
        olk_note(host, OLK_HEALTH_NOT_CHECKED, "pcie", pci,
                 "neither NVML nor the kernel gives its link's width");
    else
        olk_note(host, OLK_HEALTH_SKIPPED, "pcie", pci,
                 "the NIC shows no link, as is usual for a virtual one");
}
