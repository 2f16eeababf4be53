/* The same bytes in host memory and on the cuda device, so that a kernel can run on both back ends and all of
 * the memory be compared afterwards. */
#ifndef OLK_TESTS_OPS_CUDA_TWINS_H
#define OLK_TESTS_OPS_CUDA_TWINS_H

#include "ops/kernels/backend.h"
#include "tests/support/support.h"

/* One back end, with its copy of the memory. */
typedef struct twin {
    olk_device device;
    const olk_device_table *table; /* NULL on cpu */
    const olk_kernel_table *kernels;
    char *memory, *scratch;
    size_t used;
} twin;

extern twin cpu, cuda;

/* Of the plug-in that OARLOCK_CUDA_PLUGIN names. A symbol that it lacks is NULL. */
void *plugin_symbol(const char *name);
olk_plugin_entry *plugin_entry(void);

int open_twins(void **state);
int close_twins(void **state);

/* The next `count` words of the twin's memory, aligned to 16 bytes. They hold floats in [-1, 1). */
float *take_floats(twin *side, int64_t count);
/* The same, holding seeded integers in [low, high). */
int32_t *take_integers(twin *side, int64_t count, int low, int high);

void check_done(const twin *side, olk_result result);
void *scratch_of(const twin *side, size_t bytes);
#define RUN(side, name, args)                                                                                \
    check_done(side, (side)->kernels->name(                                                                  \
                         &(side)->device, args,                                                              \
                         scratch_of(side, (side)->kernels->name##_scratch                                    \
                                              ? (side)->kernels->name##_scratch(&(side)->device, args)       \
                                              : 0)))

/* Runs `work` on both. Each word must then have the same bits, or be a float within `tolerance` of cpu's,
 * relative to that where it is above 1. A tolerance of 0 asks for the same bits. */
void compare_twins(void (*work)(twin *side), double tolerance);

#endif
