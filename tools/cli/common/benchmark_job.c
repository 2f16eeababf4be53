#include "tools/cli/common/benchmark_job.h"

#include <stdlib.h>

#include "runtime/core/error.h"
#include "tools/cli/common/console.h"
#include "tools/cli/common/failure.h"
#include "util/clock.h"

exit_status benchmark_job_end(world place, olk_job *job) {
    console_job_warnings(job, 0);
    olk_error error;
    return olk_job_destroy(job, &error) == OLK_OK ? STATUS_DONE : report_failure(place, &error);
}

void benchmark_raise_no_memory(olk_job *job) {
    olk_error error;
    olk_error_no_host_memory(&error);
    olk_raise(job, &error);
}

void *benchmark_allocate(olk_job *job, size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        benchmark_raise_no_memory(job);
    return memory;
}

double benchmark_clock(olk_job *job) {
    /* This rank is alone along that axis, so the barrier waits only for its device. */
    olk_barrier(job, OLK_AXIS_PIPELINE);
    return clock_seconds();
}

olk_tensor *benchmark_random_matrix(olk_job *job, olk_dtype dtype, int64_t rows, int64_t columns) {
    int8_t *values = benchmark_allocate(job, rows * columns, 1);
    unsigned seed = 1;
    for (int64_t i = 0; values && i < rows * columns; i++)
        values[i] = (int8_t)(rand_r(&seed) % 255 - 127);
    olk_tensor *integers = olk_tensor_from(job, values, OLK_I8, OLK_SHAPE(rows, columns), OLK_REPLICATED);
    olk_tensor *matrix = olk_cast(integers, dtype);
    olk_release(integers);
    free(values);
    return matrix;
}
