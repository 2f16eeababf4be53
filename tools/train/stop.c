#include "tools/train/stop.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "tools/progress.h"
#include "tools/values.h"

static atomic_int signalled; /* any thread may get the signal */
static double process_started;

__attribute__((constructor)) static void note_start(void) {
    process_started = clock_seconds();
}

static void note_signal(int number) {
    signalled = number == SIGUSR1 ? STOP_FOR_SIGUSR1 : number == SIGTERM ? STOP_FOR_SIGTERM : STOP_FOR_SIGINT;
}

static void catch_signal(int number, int flags) {
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART | flags};
    sigaction(number, &action, NULL);
}

void stop_catch_signals(bool training) {
    catch_signal(SIGUSR1, 0);
    if (!training)
        return;
    catch_signal(SIGTERM, 0);
    catch_signal(SIGINT, (int)SA_RESETHAND);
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
