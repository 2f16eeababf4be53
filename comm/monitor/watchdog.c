/* The thread that ends the process after a fatal error. It calls neither MPI nor a back end, since either may
 * be what has hung. */
#include <unistd.h>

#include "comm/monitor/state.h"
#include "comm/process/process_watch.h"
#include "runtime/core/wait.h"

#define TICK_SECONDS 0.1

/* The error is printed unless the program has it. A program that is stuck in a file call may not have printed
 * it yet either. */
static void end_process(const olk_fatal_state *fatal_state) {
    olk_io_watch io = {0};
    olk_io_watch_update(&io, 0);
    if (!fatal_state->collected || io.oldest)
        olk_print_fatal_error(&fatal_state->chosen);
    _exit(1);
}

void *olk_watchdog_run(void *context) {
    olk_monitor *monitor = context;
    double since_fatal = 0, since_iteration = 0, woke_at = olk_now();
    pthread_mutex_lock(&monitor->lock);
    for (uint64_t iterations = monitor->iterations; !monitor->ended; iterations = monitor->iterations) {
        bool was_fatal = monitor->fatal_state.chosen.kind != OLK_OK;
        double seconds = olk_monitor_sleep(monitor, TICK_SECONDS, &woke_at);
        since_iteration =
            iterations == monitor->iterations && !monitor->stopped ? since_iteration + seconds : 0;
        if (since_iteration >= monitor->timeouts.heartbeat) {
            olk_detection_raise_fatal(monitor, OLK_ERROR_TIMEOUT, "MPI has not returned from a poll for %g s",
                                      monitor->timeouts.heartbeat);
            monitor->fatal_state.agreed = true;
        }
        if (!was_fatal)
            continue;
        since_fatal += seconds;
        if (since_fatal >= monitor->grace)
            end_process(&monitor->fatal_state);
    }
    pthread_mutex_unlock(&monitor->lock);
    return NULL;
}
