/* Oarlock: a distributed training runtime. This header includes the whole public API. To train a model, start
 * with trainer.h. To write a loop of your own, start with job.h, model.h and optimizer.h.
 *
 * Four rules hold throughout:
 *  - A tensor belongs to the innermost open scope; any other object, to whoever created it.
 *  - Arguments are borrowed for the call unless a comment says otherwise.
 *  - "Collective" means that every rank makes the same call, in the same order. Others are "local".
 *  - One thread at a time uses a job and what belongs to it. */
#ifndef OARLOCK_H
#define OARLOCK_H

#include "oarlock/base.h"
#include "oarlock/chat.h"
#include "oarlock/checkpoint.h"
#include "oarlock/collectives.h"
#include "oarlock/custom.h"
#include "oarlock/dataset.h"
#include "oarlock/error.h"
#include "oarlock/exchange.h"
#include "oarlock/files.h"
#include "oarlock/gradients.h"
#include "oarlock/health.h"
#include "oarlock/images.h"
#include "oarlock/job.h"
#include "oarlock/language_model.h"
#include "oarlock/maths.h"
#include "oarlock/model.h"
#include "oarlock/model_folders.h"
#include "oarlock/ops.h"
#include "oarlock/optimizer.h"
#include "oarlock/plan.h"
#include "oarlock/profile.h"
#include "oarlock/safetensors.h"
#include "oarlock/sharding.h"
#include "oarlock/tensor.h"
#include "oarlock/tensor_files.h"
#include "oarlock/tokenizer.h"
#include "oarlock/topology.h"
#include "oarlock/trace.h"
#include "oarlock/trainer.h"

#endif
