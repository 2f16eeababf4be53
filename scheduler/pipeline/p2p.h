/* Point-to-point (P2P) sends and receives of activations and gradients, between
 * neighbouring pipeline stages. */
#ifndef OLK_SCHEDULER_PIPELINE_P2P_H
#define OLK_SCHEDULER_PIPELINE_P2P_H

#include "scheduler/model/block.h"

/* Sends and releases `outgoing`, while it fills the empty `incoming`. Either may be NULL, and the stage
 * `peer` makes the opposite call. */
void olk_p2p(const olk_call *call, int peer, olk_activations *outgoing, olk_activations *incoming);

#endif
