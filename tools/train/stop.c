#include "tools/train/stop.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "tools/progress.h"
#include "tools/values.h"

#define SECONDS_OF_ECHO 0.5

static atomic_int signalled; /* any thread may get the signal */
static double process_started;

__attribute__((constructor)) static void note_start(void) {
    process_started = clock_seconds();
}

/* A second Ctrl-C ends the process, but timeout(1) and other wrappers deliver the first one twice. */
static void note_interruption(void) {
    static _Atomic double first;
    double now = clock_seconds(), none = 0;
    if (!atomic_compare_exchange_strong(&first, &none, now) && now - first > SECONDS_OF_ECHO) {
        signal(SIGINT, SIG_DFL);
        raise(SIGINT);
    }
}

static void note_signal(int number) {
    if (number == SIGINT)
        note_interruption();
    signalled = number == SIGUSR1 ? STOP_FOR_SIGUSR1 : number == SIGTERM ? STOP_FOR_SIGTERM : STOP_FOR_SIGINT;
}

static void catch_signal(int number) {
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    sigaction(number, &action, NULL);
}

void stop_catch_signals(bool training) {
    catch_signal(SIGUSR1);
    if (!training)
        return;
    catch_signal(SIGTERM);
    catch_signal(SIGINT);
}

double stop_deadline(const train_options *options) {
    const char *slurm_end = getenv("SLURM_JOB_END_TIME");
    int64_t end;
    if (options->max_time > 0)
        return process_started + options->max_time;
    if (slurm_end && parse_integer(slurm_end, &end) && end > 0)
        return clock_seconds() + ((double)end - (double)time(NULL));
    return INFINITY;
}

stop_reason stop_wanted(double deadline, double seconds) {
    return signalled ? signalled : clock_seconds() + seconds > deadline ? STOP_FOR_TIME : STOP_NONE;
}

const char *stop_reason_text(stop_reason reason) {
    static const char *const texts[] = {"for no reason", "as the time is nearly up", "on SIGUSR1",
                                        "on SIGTERM", "on SIGINT"};
    return texts[reason];
}
