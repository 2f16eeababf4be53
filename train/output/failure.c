#include "tools/cli/train/failure.h"

#include <time.h>
#include <unistd.h>

#include "tools/cli/common/console.h"

/* A launcher kills all ranks once one has exited, so none leaves before those ahead of it have had their
 * turn. The longest wait is well within the library's grace time. */
enum {
    FIRST_TURN_MILLISECONDS = 1000,
    LATER_TURN_MILLISECONDS = 250,
    MOST_TURNS = 12
};

/* Rank 0, unless it is the absent one. A lost rank was missed by the next one, which is therefore alive; and
 * on a cut network each side then has a reporter of its own. */
static int first_reporter(const olk_error *error, int ranks) {
    bool rank_0_stalled = error->kind == OLK_ERROR_TIMEOUT && error->rank == 0;
    return error->kind == OLK_ERROR_RANK_LOST || rank_0_stalled ? (error->rank + 1) % ranks : 0;
}

static void wait_for_turn(int turn) {
    int milliseconds =
        FIRST_TURN_MILLISECONDS + LATER_TURN_MILLISECONDS * ((turn < MOST_TURNS ? turn : MOST_TURNS) - 1);
    nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000L}, NULL);
}

exit_status failure_report(failure_reporter *reporter, const olk_error *error) {
    const world place = reporter->place;
    int first = error->fatal ? first_reporter(error, place.ranks) : 0;
    int turn = (place.rank - first + place.ranks) % place.ranks;
    if (turn == 0 && !reporter->reported) {
        /* The message comes first, since the file system may be what has hung. */
        console_take_over();
        console_error(error);
        output_fail(reporter->output, error);
        reporter->reported = true;
    } else if (error->fatal && !reporter->reported) {
        wait_for_turn(turn);
        console_take_over();
        if (output_fail(reporter->output, error))
            console_error(error);
    }
    /* The exit handlers of MPI and CUDA could wait for ever. All output has been flushed. */
    if (error->fatal)
        _exit(STATUS_JOB_FAILED);
    return STATUS_JOB_FAILED;
}
