/* Declares olk_NAME_cost for each kernel, which gives the planner its FLOPs and memory traffic. */
#ifndef OLK_OPS_KERNELS_COST_H
#define OLK_OPS_KERNELS_COST_H

#include "ops/kernels/kernels.h"
#include "runtime/trace/cost_model.h"

#define OLK_DECLARE_COST(name) olk_kernel_cost olk_##name##_cost(const olk_##name##_args *args);
OLK_KERNELS(OLK_DECLARE_COST)
OLK_OPTIONAL_KERNELS(OLK_DECLARE_COST)

#endif
