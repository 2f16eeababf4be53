/* Autotuning: times the algorithms that cuBLASLt's heuristic offers, on the operands of the first matmul of
 * each shape.
 *
 * Because the device is idle, no collective can be waiting while an algorithm's code is loaded, and none
 * disturbs the timings. Nothing is allocated. */
#include <math.h>
#include <sched.h>

#include "ops/cuda/matmul_algorithms.h"

/* A smaller matmul takes about as long as its launch. */
#define MIN_FLOPS 1e9

/* A job's budget for autotuning, which covers a model's shapes several times over. Later shapes get the
 * heuristic's first choice, so that a job whose shapes change at every step soon stops waiting. */
#define MAX_TIMED_SHAPES 64
#define MAX_SECONDS 10.0
#define MAX_SECONDS_PER_SHAPE 1.0
_Static_assert(MAX_TIMED_SHAPES < OLK_MATMUL_CACHE_SIZE, "autotuned entries are never evicted");

/* The candidates' runs are interleaved, so that a change in the GPU's clock does not favour one of them. */
#define ROUNDS 3
#define TIMED_RUNS 2

/* A smaller gain over the heuristic's choice may be noise. */
#define MIN_GAIN 1.02

bool olk_worth_timing(const olk_device *device, const olk_matmul_key *key) {
    const olk_cuda_matmul_state *state = olk_cuda_kernels_of(device)->matmul;
    const olk_matmul_operand *a = &key->operands[0], *c = &key->operands[2];
    double flops = 2.0 * (double)a->rows * (double)a->columns * (double)c->columns;
    return key->tunable && key->batch == 1 && flops >= MIN_FLOPS && state->timed_shapes < MAX_TIMED_SHAPES &&
           state->timing_seconds < MAX_SECONDS;
}

/* A warm-up run comes first. It loads the code, and keeps the GPU busy while the timed runs are launched. */
static olk_result time_chosen(olk_device *device, const olk_matmul_algorithm *algorithm,
                              const olk_matmul_args *args, double *seconds) {
    olk_cuda_matmul_state *state = olk_cuda_kernels_of(device)->matmul;
    cudaStream_t stream = olk_cuda_stream(device, OLK_STREAM_COMPUTE);
    OLK_CUDA_TRY(olk_run_matmul_algorithm(device, algorithm, args));
    OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_SYNCHRONISE, cudaEventRecord, state->began, stream));
    for (int i = 0; i < TIMED_RUNS; i++)
        OLK_CUDA_TRY(olk_run_matmul_algorithm(device, algorithm, args));
    OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_SYNCHRONISE, cudaEventRecord, state->ended, stream));
    cudaError_t code = cudaEventQuery(state->ended);
    while (code == cudaErrorNotReady) {
        sched_yield();
        code = cudaEventQuery(state->ended);
    }
    OLK_CUDA_TRY(olk_cuda_check(device, OLK_STAGE_SYNCHRONISE, "cudaEventQuery", code));
    float milliseconds;
    OLK_CUDA_TRY(OLK_CUDA_CALL(device, OLK_STAGE_QUERY, cudaEventElapsedTime, &milliseconds, state->began,
                               state->ended));
    *seconds = 1e-3 * milliseconds / TIMED_RUNS;
    state->timing_seconds += (1 + TIMED_RUNS) * *seconds;
    return OLK_DONE;
}

/* Sets each candidate's fastest time. It is infinite for a candidate that was not reached, or that failed, as
 * one may if its code does not fit in memory. */
static olk_result time_candidates(olk_device *device, olk_matmul_algorithm algorithm,
                                  const olk_matmul_args *args, double *fastest) {
    const olk_cuda_matmul_state *state = olk_cuda_kernels_of(device)->matmul;
    double stop = fmin(state->timing_seconds + MAX_SECONDS_PER_SHAPE, MAX_SECONDS);
    for (int i = 0; i < OLK_MATMUL_CANDIDATES; i++)
        fastest[i] = INFINITY;
    for (int run = 0; run < ROUNDS * algorithm.candidate_count && state->timing_seconds < stop; run++) {
        algorithm.chosen = run % algorithm.candidate_count;
        double seconds = INFINITY;
        if (time_chosen(device, &algorithm, args, &seconds) != OLK_DONE && device->error.sticky)
            return OLK_FAILED;
        fastest[algorithm.chosen] = fmin(fastest[algorithm.chosen], seconds);
    }
    return OLK_DONE;
}

olk_result olk_tune_matmul_algorithm(olk_device *device, olk_matmul_algorithm *algorithm,
                                     const olk_matmul_args *args) {
    if (algorithm->timed || algorithm->candidate_count < 2 || !olk_worth_timing(device, &algorithm->key))
        return OLK_DONE;
    if (!device->idle)
        return OLK_PENDING;
    olk_matmul_args overwriting = *args;
    overwriting.accumulate = false;
    double fastest[OLK_MATMUL_CANDIDATES];
    OLK_CUDA_TRY(time_candidates(device, *algorithm, &overwriting, fastest));
    fastest[0] /= MIN_GAIN;
    for (int i = 1; i < algorithm->candidate_count; i++)
        if (fastest[i] < fastest[algorithm->chosen])
            algorithm->chosen = i;
    algorithm->timed = true;
    olk_cuda_kernels_of(device)->matmul->timed_shapes++;
    return OLK_DONE;
}
