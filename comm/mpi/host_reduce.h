/* The arithmetic of a reduction on the host. */
#ifndef OLK_COMM_MPI_HOST_REDUCE_H
#define OLK_COMM_MPI_HOST_REDUCE_H

#include "oarlock/collectives.h"

/* Sets out[i] = parts[0][i] op parts[1][i] op ..., in that order, and works in f32 for 16-bit floats. `out`
 * may be one of the parts. Integers wrap, and a NaN wins any comparison. */
void olk_reduce_parts(void *out, const void *const *parts, int part_count, int64_t count, olk_dtype dtype,
                      olk_reduction reduction);

#endif
