/* Times the algorithms that cuBLASLt's heuristic offers, on the operands of the first matmul of each shape.
 *
 * The device is idle, so no collective can be waiting while their code is loaded, and none disturbs the
 * times. Nothing is allocated. */
#include <math.h>
#include <sched.h>

#include "ops/cuda/matmul_algorithms.h"

/* A smaller matmul takes about as long as its launch. */
#define LEAST_FLOPS 1e9

/* A job's allowance, which holds a model's shapes several times over. Later shapes get the heuristic's
 * choice, so a job whose shapes change at every step soon stops waiting. */
#define MAX_TIMED_PLANS 64
#define MAX_SECONDS 10.0
#define MAX_SECONDS_A_PLAN 1.0
_Static_assert(MAX_TIMED_PLANS < OLK_MAX_MATMUL_PLANS, "timed plans are never replaced");

/* Algorithms take turns, so that a change in the GPU's clock does not favour one. */
#define ROUNDS 3
#define TIMED_RUNS 2

/* A smaller gain over the heuristic's choice may be noise. */
#define LEAST_GAIN 1.02

bool olk_worth_timing(const olk_device *device, const olk_matmul_key *key) {
    const olk_cuda_matmul_state *state = olk_cuda_kernels_of(device)->matmul;
    const olk_matmul_operand *a = &key->operands[0], *c = &key->operands[2];
    double flops = 2.0 * (double)a->rows * (double)a->columns * (double)c->columns;
    return key->tunable && key->batch == 1 && flops >= LEAST_FLOPS && state->timed_plans < MAX_TIMED_PLANS &&
           state->timing_seconds < MAX_SECONDS;
}

/* A run that is not timed comes first. It loads the code, and keeps the GPU busy while the others are
 * launched. */
static olk_result time_chosen(olk_device *device, const olk_matmul_plan *plan, const olk_matmul_args *args,
                              double *seconds) {
    olk_cuda_matmul_state *state = olk_cuda_kernels_of(device)->matmul;
    cudaStream_t stream = olk_cuda_stream(device, OLK_STREAM_COMPUTE);
    OLK_CUDA_TRY(olk_run_matmul_plan(device, plan, args));
    OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_SYNCHRONISE, cudaEventRecord, state->began, stream));
    for (int i = 0; i < TIMED_RUNS; i++)
        OLK_CUDA_TRY(olk_run_matmul_plan(device, plan, args));
    OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_SYNCHRONISE, cudaEventRecord, state->ended, stream));
    cudaError_t code;
    while ((code = cudaEventQuery(state->ended)) == cudaErrorNotReady)
        sched_yield();
    OLK_CUDA_TRY(olk_cuda_check(device, OLK_STAGE_SYNCHRONISE, "cudaEventQuery", code));
    float milliseconds;
    OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_QUERY, cudaEventElapsedTime, &milliseconds, state->began,
                               state->ended));
    *seconds = 1e-3 * milliseconds / TIMED_RUNS;
    state->timing_seconds += (1 + TIMED_RUNS) * *seconds;
    return OLK_DONE;
}

/* Sets each algorithm's least time. It is infinite for one that was not reached, or that failed, as one may
 * whose code does not fit in memory. */
static olk_result time_algorithms(olk_device *device, olk_matmul_plan plan, const olk_matmul_args *args,
                                  double *least) {
    const olk_cuda_matmul_state *state = olk_cuda_kernels_of(device)->matmul;
    double stop = fmin(state->timing_seconds + MAX_SECONDS_A_PLAN, MAX_SECONDS);
    for (int i = 0; i < OLK_MATMUL_CANDIDATES; i++)
        least[i] = INFINITY;
    for (int turn = 0; turn < ROUNDS * plan.algorithm_count && state->timing_seconds < stop; turn++) {
        plan.chosen = turn % plan.algorithm_count;
        double seconds = INFINITY;
        if (time_chosen(device, &plan, args, &seconds) != OLK_DONE && device->error.sticky)
            return OLK_FAILED;
        least[plan.chosen] = fmin(least[plan.chosen], seconds);
    }
    return OLK_DONE;
}

olk_result olk_tune_matmul_plan(olk_device *device, olk_matmul_plan *plan, const olk_matmul_args *args) {
    if (plan->timed || plan->algorithm_count < 2 || !olk_worth_timing(device, &plan->key))
        return OLK_DONE;
    if (!device->idle)
        return OLK_PENDING;
    olk_matmul_args overwriting = *args;
    overwriting.accumulate = false;
    double least[OLK_MATMUL_CANDIDATES];
    OLK_CUDA_TRY(time_algorithms(device, *plan, &overwriting, least));
    least[0] /= LEAST_GAIN;
    for (int i = 1; i < plan->algorithm_count; i++)
        if (least[i] < least[plan->chosen])
            plan->chosen = i;
    plan->timed = true;
    olk_cuda_kernels_of(device)->matmul->timed_plans++;
    return OLK_DONE;
}
