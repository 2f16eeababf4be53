#include "tools/bench/errors/timing.h"

#include <stdlib.h>

double seconds_on(clockid_t clock) {
    struct timespec reading = {0};
    clock_gettime(clock, &reading);
    return (double)reading.tv_sec + 1e-9 * (double)reading.tv_nsec;
}

double now(void) {
    return seconds_on(CLOCK_MONOTONIC);
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

spread spread_of(double *samples, int count) {
    qsort(samples, count, sizeof *samples, ascending);
    return (spread){(samples[(count - 1) / 2] + samples[count / 2]) / 2, samples[count - 1]};
}
