/* Opens the variants of the cpu kernels, and makes and checks the arrays that their tests use. */
#include "tests/ops/kernels/variants.h"

#include <stdio.h>

extern const olk_kernel_table olk_wide_kernels;

static const int thread_counts[] = {1, 3};

variant variants[2 * COUNT_OF(thread_counts)];
int variant_count;

static void add_variants(const char *isa, const olk_kernel_table *kernels) {
    for (int i = 0; i < COUNT_OF(thread_counts); i++) {
        variant *form = &variants[variant_count++];
        *form = (variant){.kernels = kernels, .device.threads = thread_counts[i]};
        snprintf(form->name, sizeof form->name, "%s with %d threads", isa, thread_counts[i]);
        assert_int_equal(kernels->open(&form->device), OLK_DONE);
    }
}

static const olk_kernel_table *kernels_of(const char *wanted) {
    const char *isa;
    bool fast_bf16;
    setenv("OARLOCK_CPU_ISA", wanted, 1);
    const olk_kernel_table *kernels = olk_cpu_kernels(&isa, &fast_bf16);
    if (strcmp(isa, wanted) != 0) {
        print_message("skipped: this processor cannot run the %s kernels\n", wanted);
        exit(TEST_SKIPPED);
    }
    return kernels;
}

int open_variants(void **state) {
    (void)state;
    const char *isa = getenv("OARLOCK_TEST_ISA");
    add_variants("baseline", kernels_of("baseline"));
    if (isa && strcmp(isa, "wide") != 0)
        add_variants(isa, kernels_of(isa));
    else
        add_variants("the 16-lane test build", &olk_wide_kernels);
    return 0;
}

int close_variants(void **state) {
    (void)state;
    for (int i = 0; i < variant_count; i++)
        variants[i].kernels->close(&variants[i].device);
    return 0;
}

void *garbage(size_t bytes) {
    void *memory = NULL;
    assert_int_equal(posix_memalign(&memory, OLK_ALIGNMENT, bytes), 0);
    return memset(memory, 0xff, bytes);
}

void *random_array(uint64_t *seed, olk_dtype dtype, int64_t count, double magnitude) {
    void *array = garbage(count * olk_dtype_size(dtype));
    for (int64_t i = 0; i < count; i++)
        olk_store_real(array, dtype, i, magnitude * test_random_real(seed));
    return array;
}

void *duplicate(const void *array, size_t bytes) {
    return memcpy(garbage(bytes), array, bytes);
}

double rounding_error(olk_dtype dtype, double value) {
    return fabs(value) * (dtype == OLK_BF16 ? 0x1p-8 : 0x1p-24);
}

void check_element(const variant *form, const char *what, olk_dtype dtype, const void *array, int64_t index,
                   double expected, double slack) {
    double actual = olk_load_real(array, dtype, index);
    if (!(fabs(actual - expected) <= slack + rounding_error(dtype, fabs(expected) + slack)))
        fail_msg("%s, %s: %s[%lld] is %.9g, expected %.9g within %.3g", form->name, olk_dtype_name(dtype),
                 what, (long long)index, actual, expected, slack);
}
