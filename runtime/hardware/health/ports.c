/* Checks network ports. Many have no cable, so a port that is down is a fault only if there is a sign that it
 * is in use. */
#include <net/if.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <string.h>

#include "runtime/hardware/health/inspection.h"

/* The files `state` and `phys_state` start with these numbers, which are InfiniBand's. */
enum {
    PORT_DOWN = 1,
    PORT_ACTIVE = 4,
    PHYSICALLY_DISABLED = 3
};

typedef struct port_census {
    olk_inspection *host;
    const char *adapter; /* the folder of the InfiniBand device whose ports are being visited */
    int seen, up;
} port_census;

/* The NIC is the nearest PCI device at or above the interface's device. virtio, for one, has a layer in
 * between. */
static void note_up(port_census *census, const char *name, const char *interface) {
    census->up++;
    olk_note(census->host, OLK_HEALTH_PASSED, "port", name, "it is up");
    olk_sysfs_text nic = olk_sysfs_resolve(interface, "device");
    if (nic.text[0] && !olk_sysfs_has(nic.text, "class"))
        nic = olk_sysfs_resolve(nic.text, "..");
    if (nic.text[0] && olk_sysfs_has(nic.text, "class"))
        olk_inspect_pcie(census->host, basename(nic.text), (olk_pcie_width){0}, OLK_HEALTH_SKIPPED);
}

static void inspect_infiniband_port(void *context, const char *port) {
    port_census *census = context;
    olk_inspection *host = census->host;
    /* RoCE runs on an Ethernet interface, which is inspected as one. */
    if (strcmp(olk_sysfs_read(port, "link_layer").text, "Ethernet") == 0)
        return;
    census->seen++;
    char name[80];
    snprintf(name, sizeof name, "%.64s:%.8s", basename(census->adapter), basename(port));
    long state = olk_sysfs_number(port, "state");
    if (state < 0)
        olk_note(host, OLK_HEALTH_NOT_CHECKED, "port", name, "its state cannot be read");
    else if (state >= PORT_ACTIVE)
        note_up(census, name, census->adapter);
    else if (state > PORT_DOWN)
        olk_note(host, OLK_HEALTH_FAULT, "port", name,
                 "it has a link, but no subnet manager has made it active");
    else if (olk_sysfs_number(port, "phys_state") == PHYSICALLY_DISABLED)
        olk_note(host, OLK_HEALTH_SKIPPED, "port", name, "it is turned off");
    else if (olk_sysfs_number(port, "counters/link_downed") > 0)
        olk_note(host, OLK_HEALTH_FAULT, "port", name, "it is down, and has been up");
    else
        olk_note(host, OLK_HEALTH_SKIPPED, "port", name, "it is down, with no sign that it is in use");
}

static void inspect_adapter(void *context, const char *adapter) {
    port_census *census = context;
    census->adapter = adapter;
    olk_sysfs_text ports = olk_sysfs_resolve(adapter, "ports");
    olk_sysfs_visit(ports.text, inspect_infiniband_port, census);
}

static void inspect_interface(void *context, const char *interface) {
    port_census *census = context;
    olk_inspection *host = census->host;
    if (olk_sysfs_number(interface, "type") != ARPHRD_ETHER || !olk_sysfs_has(interface, "device") ||
        olk_sysfs_has(interface, "phy80211"))
        return;
    census->seen++;
    const char *name = basename(interface);
    long flags = olk_sysfs_number(interface, "flags"), carrier = olk_sysfs_number(interface, "carrier");
    olk_sysfs_text master = olk_sysfs_resolve(interface, "master");
    if (flags >= 0 && !(flags & IFF_UP))
        olk_note(host, OLK_HEALTH_SKIPPED, "port", name, "it is turned off");
    else if (carrier < 0)
        olk_note(host, OLK_HEALTH_NOT_CHECKED, "port", name, "its state cannot be read");
    else if (carrier > 0)
        note_up(census, name, interface);
    else if (master.text[0])
        olk_note(host, OLK_HEALTH_FAULT, "port", name, "it is down, and belongs to %s",
                 basename(master.text));
    else if (olk_sysfs_number(interface, "carrier_up_count") > 0)
        olk_note(host, OLK_HEALTH_FAULT, "port", name, "it is down, and has been up");
    else
        olk_note(host, OLK_HEALTH_SKIPPED, "port", name, "it is down, with no sign that it is in use");
}

void olk_inspect_ports(olk_inspection *host) {
    port_census census = {.host = host};
    olk_sysfs_visit(olk_sysfs_path(host, "sys/class/infiniband").text, inspect_adapter, &census);
    olk_sysfs_visit(olk_sysfs_path(host, "sys/class/net").text, inspect_interface, &census);
    int expected = host->options.expected_ports;
    if (expected > 0)
        olk_note(host, census.up < expected ? OLK_HEALTH_FAULT : OLK_HEALTH_PASSED, "port", "",
                 "ports up: %d, of %d expected", census.up, expected);
    else if (census.seen == 0)
        olk_note(host, OLK_HEALTH_NOT_CHECKED, "port", "",
                 "no NIC's port is visible, as in a container with a network of its own");
}
