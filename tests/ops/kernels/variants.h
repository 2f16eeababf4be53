/* Calling the cpu kernels directly, in every form that this processor can run. */
#ifndef OLK_TESTS_OPS_KERNELS_VARIANTS_H
#define OLK_TESTS_OPS_KERNELS_VARIANTS_H

#include <stdlib.h>

#include "ops/kernels/backend.h"
#include "runtime/tensor/scalar.h"
#include "tests/support/support.h"

typedef struct variant {
    char name[48];
    const olk_kernel_table *kernels;
    olk_device device;
} variant;

/* The baseline, and the instruction set in OARLOCK_TEST_ISA or else the 16-lane test build, each with one
 * thread and with several. A group's set-up and tear-down open and close them. */
extern variant variants[];
extern int variant_count;
int open_variants(void **state);
int close_variants(void **state);

/* Exactly `bytes` of NaNs, so that a sanitizer sees any overrun. The caller frees them. */
void *garbage(size_t bytes);

/* `count` values in [-magnitude, magnitude), which the caller frees. */
void *random_array(uint64_t *seed, olk_dtype dtype, int64_t count, double magnitude);
void *duplicate(const void *array, size_t bytes);

/* The most by which storing `value` as `dtype` changes it. */
double rounding_error(olk_dtype dtype, double value);

/* Fails, naming the variant, unless array[index] is within `slack` of `expected` before it was rounded. */
void check_element(const variant *form, const char *what, olk_dtype dtype, const void *array, int64_t index,
                   double expected, double slack);

#define RUN_KERNEL(form, kernel, args)                                                                       \
    do {                                                                                                     \
        const olk_kernel_table *table = (form)->kernels;                                                     \
        void *scratch =                                                                                      \
            table->kernel##_scratch ? garbage(table->kernel##_scratch(&(form)->device, args)) : NULL;        \
        assert_int_equal(table->kernel(&(form)->device, args, scratch), OLK_DONE);                           \
        free(scratch);                                                                                       \
    } while (0)

#endif
