/* Which cores, GPU and memory each of a host's ranks takes. All of these are collective. */
#ifndef OLK_COMM_PLACEMENT_H
#define OLK_COMM_PLACEMENT_H

#include "runtime/call.h"
#include "runtime/topology.h"

/* Sets the job's threads, its number of hosts, and its warning about binding. */
void olk_place_threads(const olk_call *call, const olk_topology *topology);

/* Sets the device's index and description, from the `gpus` that this rank sees. Ranks on one GPU are an
 * error, unless OARLOCK_SHARE_GPU is 1. Returns how many ranks use this rank's GPU. */
int olk_place_gpu(const olk_call *call, const olk_topology *topology, int gpus);

#endif
