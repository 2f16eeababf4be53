/* The roofline of this rank's device: its measured matmul rate and memory bandwidth. */
#ifndef OLK_TOOLS_CLI_BENCH_ROOFLINE_H
#define OLK_TOOLS_CLI_BENCH_ROOFLINE_H

#include "oarlock.h"

typedef struct device_limits {
    double flops_per_s; /* of matmuls in one dtype */
    double bytes_per_s;
} device_limits;

/* All ranks measure at once, as they would train. Errors are the job's. Collective. */
double measure_matmul_rate(olk_job *job, olk_dtype dtype);
double measure_bandwidth(olk_job *job);

#endif
