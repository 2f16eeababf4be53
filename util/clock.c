#include "util/clock.h"

#include <time.h>

#define PAUSE_NANOSECONDS 100000000

static double read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double clock_seconds(void) {
    return read_clock(CLOCK_MONOTONIC);
}

double calendar_seconds(void) {
    return read_clock(CLOCK_REALTIME);
}

bool pause_until(double deadline, olk_job *job) {
    if (clock_seconds() >= deadline)
        return false;
    olk_report_progress(job);
    nanosleep(&(struct timespec){.tv_nsec = PAUSE_NANOSECONDS}, NULL);
    return true;
}
