/* The part of `oarlock topo` that describes the hosts. */
#ifndef OLK_TOOLS_CLI_TOPO_SHOW_H
#define OLK_TOOLS_CLI_TOPO_SHOW_H

#include <jansson.h>

#include "tools/cli/command.h"
#include "tools/cli/topo/options.h"

/* Prints the hosts and their ranks, or adds them to `result` unless that is NULL, and draws them if asked.
 * Collective. */
exit_status topo_show(const topo_options *options, json_t *result);

#endif
