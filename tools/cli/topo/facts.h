/* Describes a host as JSON. It travels between ranks in this form, and is printed and drawn from it. */
#ifndef OLK_TOOLS_CLI_TOPO_FACTS_H
#define OLK_TOOLS_CLI_TOPO_FACTS_H

#include <jansson.h>

#include "oarlock.h"

/* These two return a new reference, or NULL if memory has run out. */

/* Returns an object with `host`, `machine`, and the `affinities` of the ranks in `seating`, which may be
 * NULL. */
json_t *facts_of_host(const olk_topology *topology, const olk_seating *seating);

/* Groups the hosts into kinds. A kind is an array of hosts that differ only in their names, UUIDs and rank
 * numbers. */
json_t *facts_fold(json_t *hosts);

/* These read a member of an object, and give "" or 0 if it is null or absent. */
const char *text_at(const json_t *object, const char *key);
int64_t number_at(const json_t *object, const char *key);

/* A machine's devices are its GPUs followed by its NICs. Their labels are like "GPU3" and "NIC0". */
int device_count(const json_t *machine);
json_t *device_at(const json_t *machine, int index);
typedef struct device_label {
    char text[16];
} device_label;
device_label label_of(const json_t *machine, const char *pci); /* "-" if there is no such device */

/* Returns the link between two devices, or NULL for a device and itself. */
json_t *link_between(const json_t *machine, int first, int second);

/* How each kind of link is shown, with the fastest first. `kind` is its name in the JSON. */
typedef struct link_style {
    const char *kind, *name, *meaning, *colour;
    olk_link_kind value;
} link_style;
#define LINK_STYLES 9
extern const link_style link_styles[LINK_STYLES];
bool has_link_of_kind(const json_t *machine, const char *kind);

#endif
