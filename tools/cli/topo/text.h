/* Prints hosts as text. A kind is an array of identical hosts, from facts_fold. */
#ifndef OLK_TOOLS_CLI_TOPO_TEXT_H
#define OLK_TOOLS_CLI_TOPO_TEXT_H

#include <jansson.h>
#include <stdbool.h>

#include "util/values.h"

/* Returns false if memory has run out. */
bool print_kinds(const json_t *kinds);

/* Returns text such as "node07", or "node07 and 3 alike". */
long_text title_of(const json_t *kind);

/* Returns text such as "2 packages, 2 NUMA nodes, 48 cores (96 CPUs), ...". */
long_text summary_of(const json_t *machine);

/* Returns a GPU's model and memory, or a NIC's interface and model. */
long_text description_of(const json_t *device);

/* Returns a warning that the links may be incomplete, or NULL. */
const char *caveat_of(const json_t *machine);

#endif
