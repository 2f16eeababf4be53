// NCCL's element types, and arithmetic on them.
#pragma once

#include <cstddef>
#include <nccl.h>

namespace sim {

// 0 for a type that is not simulated.
size_t element_bytes(ncclDataType_t type);

// total[i] = total[i] op part[i], rounded to the type. `op` is ncclSum, ncclMax or ncclMin.
void reduce_into(char *total, const char *part, size_t count, ncclDataType_t type, ncclRedOp_t op);

} // namespace sim
