/* The options of `oarlock topo`. */
#ifndef OLK_TOOLS_CLI_TOPO_OPTIONS_H
#define OLK_TOOLS_CLI_TOPO_OPTIONS_H

#include "oarlock.h"

typedef struct topo_options {
    char *input; /* NULL for this host */
    char *svg;
    int64_t ranks; /* how many to simulate; 0 shows those that were launched */
    int64_t tensor_ranks;
    int64_t threads;
    int device; /* an olk_device_kind */
    double timeout;
    bool json;
    bool measure;
    bool check;
    int64_t expected_gpus, expected_ports; /* on each host; 0 for any number */
} topo_options;

#endif
