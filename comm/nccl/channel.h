/* The cuda plug-in's channel table. */
#ifndef OLK_COMM_NCCL_CHANNEL_H
#define OLK_COMM_NCCL_CHANNEL_H

#include "comm/channel.h"

extern const olk_channel_table olk_nccl_channel_table;

#endif
