/* The hooks through which the runtime, a lower layer, reaches the monitor, the call check and the queue. */
#ifndef OLK_COMM_PEERS_H
#define OLK_COMM_PEERS_H

#include "runtime/core/job.h"

extern const olk_peer_hooks olk_peers;

#endif
