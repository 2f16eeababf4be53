/* Collectives on host memory. They are built on MPI's point-to-point messages, because MPI's own collectives
 * cannot be cancelled. */
#ifndef OLK_COMM_MPI_HOST_CHANNEL_H
#define OLK_COMM_MPI_HOST_CHANNEL_H

#include "comm/channel.h"

/* `open` is a blocking MPI collective. `finish` drains the channel, even in the middle of a transfer, after
 * which it can be used again or closed. */
extern const olk_channel_table olk_host_channels;

/* These describe a one-way exchange. An exchange of no bytes sends no message. */
olk_transfer olk_host_send(const void *data, int64_t bytes, int to);
olk_transfer olk_host_receive(void *data, int64_t bytes, int from);

#endif
