/* Runs `oarlock topo --measure` and `--check`. */
#ifndef OLK_TOOLS_CLI_TOPO_CHECK_H
#define OLK_TOOLS_CLI_TOPO_CHECK_H

#include <jansson.h>

#include "tools/cli/command.h"
#include "tools/cli/topo/options.h"

/* Fails for options that do not go with those two. Not collective. */
olk_status topo_examine_refuses(const topo_options *options, olk_error *error);

/* Does what the options ask for, if anything. Prints the results, or adds them to `result` unless that is
 * NULL. Collective. */
exit_status topo_examine(world place, const topo_options *options, json_t *result);

#endif
