#include "tools/cli/common/failure.h"

#include <unistd.h>

#include "tools/cli/common/console.h"
#include "util/failure.h"

/* The console flushes every line, so nothing is lost. */
void exit_if_fatal(const olk_error *error) {
    if (error->fatal)
        _exit(STATUS_JOB_FAILED);
}

exit_status report_failure(world place, const olk_error *error) {
    int queue_place = failure_reporter_place(error, place.rank, place.ranks);
    if (queue_place > 0 && !error->fatal)
        return STATUS_JOB_FAILED;
    if (queue_place > 0)
        failure_wait_for_reporters(queue_place);
    console_note_from_this_rank("oarlock: %s", failure_describe(error).text);
    exit_if_fatal(error);
    return STATUS_JOB_FAILED;
}

static exit_status report_bad_input(const olk_error *error) {
    console_error(error);
    return STATUS_BAD_INPUT;
}

exit_status report_start_failure(world place, const olk_error *error) {
    return failure_blames_options(error) ? report_bad_input(error) : report_failure(place, error);
}

exit_status report_load_failure(world place, const olk_error *error) {
    return failure_blames_options_or_files(error) ? report_bad_input(error) : report_failure(place, error);
}
