/* Hosts in words. A kind is an array of hosts that are alike, from facts_fold. */
#ifndef OLK_TOOLS_CLI_TOPO_TEXT_H
#define OLK_TOOLS_CLI_TOPO_TEXT_H

#include <jansson.h>
#include <stdbool.h>

#include "util/values.h"

/* Returns false if memory has run out. */
bool print_kinds(const json_t *kinds);

/* "node07", or "node07 and 3 alike". */
long_text title_of(const json_t *kind);

/* "2 packages, 2 NUMA nodes, 48 cores (96 CPUs), ..." */
long_text summary_of(const json_t *machine);

/* A GPU's model and memory, or a card's interface and model. */
long_text description_of(const json_t *device);

/* What the links leave unsaid, or NULL. */
const char *caveat_of(const json_t *machine);

#endif
