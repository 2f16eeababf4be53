#include "train/loop/stop.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "runtime/core/arithmetic.h"
#include "util/clock.h"

/* The same signal again within this time is an echo of the first. */
#define SECONDS_OF_ECHO 0.5

/* SIGINT is caught even if it was ignored, since shells do that to every command that a script starts with &.
 */
static const struct {
    const char *text;
    int number;
    bool warns;    /* it comes ahead of the end, or does not mean that the process must go */
    bool from_key; /* a second one has its usual effect */
} signals[] = {
    {"as its output was closed", SIGPIPE, .warns = true},
    {"on SIGUSR1", SIGUSR1, .warns = true},
    {"on SIGUSR2", SIGUSR2, .warns = true},
    {"on SIGXCPU", SIGXCPU, .warns = true},
    {"on SIGALRM", .number = SIGALRM},
    {"on SIGPWR", .number = SIGPWR},
    {"on SIGHUP", .number = SIGHUP},
    {"on SIGTERM", .number = SIGTERM},
    {"on SIGQUIT", SIGQUIT, .from_key = true},
    {"on SIGINT", SIGINT, .from_key = true},
};

static atomic_int signalled; /* any thread may get the signal */
static atomic_int signal_count;
static double process_started;
static bool was_ignored[COUNT_OF(signals)];

/* This only looks, before MPI starts and sets signals as it likes. */
__attribute__((constructor)) static void note_start(void) {
    process_started = clock_seconds();
    for (int i = 0; i < COUNT_OF(signals); i++) {
        struct sigaction action;
        was_ignored[i] = signals[i].number != SIGINT && sigaction(signals[i].number, NULL, &action) == 0 &&
                         action.sa_handler == SIG_IGN;
    }
}

/* A second Ctrl-C ends the process, but timeout(1) and other wrappers deliver the first one twice. */
static void note_key(int number) {
    static _Atomic double first;
    double now = clock_seconds(), none = 0;
    if (!atomic_compare_exchange_strong(&first, &none, now) && now - first > SECONDS_OF_ECHO) {
        signal(number, SIG_DFL);
        raise(number);
    }
}

/* A closed pipe is nobody's wish. */
static void count_signal(int number) {
    static _Atomic double last = -INFINITY;
    double now = clock_seconds();
    if (number != SIGPIPE && now - atomic_exchange(&last, now) > SECONDS_OF_ECHO)
        signal_count++;
}

/* The first signal is the reason: a closed terminal, for one, brings others after it. */
static void note_signal(int number) {
    count_signal(number);
    for (int i = 0, none = STOP_NONE; i < COUNT_OF(signals); i++) {
        if (signals[i].number != number)
            continue;
        if (signals[i].from_key)
            note_key(number);
        atomic_compare_exchange_strong(&signalled, &none, STOP_FOR_SIGNAL + i);
    }
}

static void catch_signal(const train_run *run, int index) {
    const struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    if (run->trainer->setup.owns_process && !was_ignored[index])
        sigaction(signals[index].number, &action, NULL);
}

void stop_catch_warning_signals(const train_run *run) {
    for (int i = 0; i < COUNT_OF(signals); i++)
        if (signals[i].warns)
            catch_signal(run, i);
}

void stop_catch_all_signals(const train_run *run) {
    for (int i = 0; i < COUNT_OF(signals); i++)
        catch_signal(run, i);
}

double stop_process_start(void) {
    return process_started;
}

double stop_deadline(const train_run *run) {
    const char *slurm_end = getenv("SLURM_JOB_END_TIME");
    int64_t end;
    if (run->config.max_time != UNSET)
        return run->trainer->started + run->config.max_time;
    if (slurm_end && parse_integer(slurm_end, &end) && end > 0)
        return clock_seconds() + ((double)end - (double)time(NULL));
    return INFINITY;
}

/* As long as the start-up took, but no more than half of the time left, unless that is lost already. */
double stop_earliest_in_validation(const train_run *run, double deadline) {
    double now = clock_seconds(), start_up = now - run->trainer->started, left = deadline - now;
    return now + (left < SECONDS_TO_END ? start_up : fmin(start_up, left / 2));
}

stop_reason stop_wanted(const train_run *run, double deadline, double seconds) {
    if (run->trainer->setup.owns_process && signalled)
        return signalled;
    if (run->trainer->stop_requests > 0)
        return STOP_ON_REQUEST;
    return clock_seconds() + seconds > deadline ? STOP_FOR_TIME : STOP_NONE;
}

int stop_request_count(const train_run *run) {
    return run->trainer->stop_requests + (run->trainer->setup.owns_process ? signal_count : 0);
}

const char *stop_reason_text(stop_reason reason) {
    if (reason >= STOP_FOR_SIGNAL)
        return signals[reason - STOP_FOR_SIGNAL].text;
    return reason == STOP_ON_REQUEST ? "on request" : "as the time is nearly up";
}
