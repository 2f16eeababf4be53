/* Collectives on host memory, built on MPI's point-to-point messages because MPI's own cannot be cancelled.
 */
#ifndef OLK_COMM_HOST_CHANNEL_H
#define OLK_COMM_HOST_CHANNEL_H

#include "comm/channel.h"

/* `open` is a blocking collective of MPI's. `finish` may also interrupt a transfer, and must come before
 * `close` even then: a message that was sent can only be received, never taken back. */
extern const olk_channel_table olk_host_channels;

#endif
