/* `oarlock bench collectives`. */
#ifndef OLK_TOOLS_BENCH_COLLECTIVES_H
#define OLK_TOOLS_BENCH_COLLECTIVES_H

#include "tools/command.h"

exit_status bench_collectives(world place, int count, const char **words);

#endif
