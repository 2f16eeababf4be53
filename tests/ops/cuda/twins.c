/* Keeps the same memory on cpu and on cuda, runs kernels on both, and compares the memory. */
#include "tests/ops/cuda/twins.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "runtime/tensor/scalar.h"

enum {
    MEMORY_BYTES = 40 << 20,
    SCRATCH_BYTES = 32 << 20,
    GAP_BYTES = 64 /* after each array, where a kernel that overruns it shows */
};

twin cpu, cuda;

static char *pinned; /* the first contents on their way in, and cuda's results on their way out */
static olk_device_event *finished;

void *plugin_symbol(const char *name) {
    const char *path = getenv("OARLOCK_CUDA_PLUGIN");
    assert_non_null(path);
    void *plugin = dlopen(path, RTLD_NOW);
    if (!plugin)
        fail_msg("%s", dlerror());
    return dlsym(plugin, name);
}

olk_plugin_entry *plugin_entry(void) {
    return plugin_symbol(OLK_PLUGIN_ENTRY);
}

void check_done(const twin *side, olk_result result) {
    if (result != OLK_DONE)
        fail_msg("%s", side->device.error.text);
}

int open_twins(void **state) {
    (void)state;
    const char *isa;
    bool fast_bf16;
    cpu = (twin){.device.threads = 1,
                 .kernels = olk_cpu_kernels(&isa, &fast_bf16),
                 .memory = aligned_alloc(OLK_ALIGNMENT, MEMORY_BYTES),
                 .scratch = aligned_alloc(OLK_ALIGNMENT, SCRATCH_BYTES)};
    check_done(&cpu, cpu.kernels->open(&cpu.device));

    const olk_backend *backend = plugin_entry()(OLK_PLUGIN_VERSION);
    const olk_device_table *table = backend->device;
    /* No collective runs beside these kernels. */
    cuda = (twin){.device.idle = true, .table = table, .kernels = backend->kernels};
    int count;
    check_done(&cuda, table->count(&cuda.device, &count));
    assert_true(count > 0);
    /* Where there are several, not the one that is current by default. */
    cuda.device.index = count - 1;
    check_done(&cuda, table->open(&cuda.device));
    check_done(&cuda, cuda.kernels->open(&cuda.device));
    check_done(&cuda, table->allocate(&cuda.device, MEMORY_BYTES, (void **)&cuda.memory));
    check_done(&cuda, table->allocate(&cuda.device, SCRATCH_BYTES, (void **)&cuda.scratch));
    check_done(&cuda, table->allocate_pinned(&cuda.device, MEMORY_BYTES, (void **)&pinned));
    check_done(&cuda, table->event_create(&cuda.device, &finished));
    return 0;
}

int close_twins(void **state) {
    (void)state;
    cuda.table->event_destroy(&cuda.device, finished);
    cuda.table->release_pinned(&cuda.device, pinned);
    cuda.table->release(&cuda.device, cuda.scratch, SCRATCH_BYTES);
    cuda.table->release(&cuda.device, cuda.memory, MEMORY_BYTES);
    cuda.kernels->close(&cuda.device);
    cuda.table->close(&cuda.device);
    cpu.kernels->close(&cpu.device);
    free(cpu.memory);
    free(cpu.scratch);
    return 0;
}

/* cpu goes first, and decides the contents of both. */
static void *take(twin *side, int64_t count, int low, int high) {
    size_t start = side->used, bytes = ((size_t)count * 4 + GAP_BYTES) / 16 * 16;
    side->used += bytes;
    assert_true(side->used <= MEMORY_BYTES);
    if (side == &cuda) {
        check_done(side, side->table->copy_in(&side->device, side->memory + start, pinned + start, bytes));
        return side->memory + start;
    }
    uint64_t seed = start;
    uint32_t *words = (uint32_t *)(pinned + start);
    for (size_t i = 0; i < bytes / 4; i++)
        words[i] = low < high ? (uint32_t)(low + test_random_below(&seed, high - low))
                              : olk_float_bits((float)test_random_real(&seed));
    return memcpy(side->memory + start, words, bytes);
}

float *take_floats(twin *side, int64_t count) {
    return take(side, count, 0, 0);
}

int32_t *take_integers(twin *side, int64_t count, int low, int high) {
    return take(side, count, low, high);
}

void *scratch_of(const twin *side, size_t bytes) {
    assert_true(bytes <= SCRATCH_BYTES);
    /* At the end, where using more than was asked for is an overrun. */
    return bytes ? side->scratch + (SCRATCH_BYTES - bytes) / OLK_ALIGNMENT * OLK_ALIGNMENT : NULL;
}

void compare_twins(void (*work)(twin *side), double tolerance) {
    cpu.used = cuda.used = 0;
    work(&cpu);
    work(&cuda);
    check_done(&cuda, cuda.table->copy_out(&cuda.device, pinned, cuda.memory, cuda.used));
    check_done(&cuda, cuda.table->event_record(&cuda.device, finished, OLK_STREAM_COMPUTE));
    olk_result result = OLK_PENDING;
    while (result == OLK_PENDING)
        result = cuda.table->event_query(&cuda.device, finished);
    check_done(&cuda, result);

    const uint32_t *expected = (const uint32_t *)cpu.memory, *actual = (const uint32_t *)pinned;
    for (size_t i = 0; i < cpu.used / 4; i++) {
        double wanted = olk_bits_float(expected[i]), got = olk_bits_float(actual[i]);
        if (actual[i] != expected[i] && !(fabs(got - wanted) < tolerance * fmax(1, fabs(wanted))))
            fail_msg("word %zu of %zu is %.9g on cuda and %.9g on cpu", i, cpu.used / 4, got, wanted);
    }
}
