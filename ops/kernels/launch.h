/* Launches a kernel from the back end's table, with the scratch memory that it needs. */
#ifndef OLK_OPS_KERNELS_LAUNCH_H
#define OLK_OPS_KERNELS_LAUNCH_H

#include "ops/kernels/kernels.h"
#include "runtime/core/job.h"

#define OLK_DECLARE_LAUNCH(name) bool olk_launch_##name(const olk_call *call, const olk_##name##_args *args);
OLK_KERNELS(OLK_DECLARE_LAUNCH)
OLK_OPTIONAL_KERNELS(OLK_DECLARE_LAUNCH)

/* Used as OLK_LAUNCH(call, add, .out = ..., .count = ...). It does nothing once the job has failed. It
 * returns whether the kernel was launched, even if an error has arrived since. */
#define OLK_LAUNCH(call, name, ...) olk_launch_##name(call, &(olk_##name##_args){__VA_ARGS__})

/* Launches a kernel that is in no table, such as a custom op's. */
typedef olk_result olk_foreign_kernel(void *context, void *scratch);
bool olk_launch_foreign(const olk_call *call, size_t scratch_bytes, olk_foreign_kernel *kernel,
                        void *context);

#endif
