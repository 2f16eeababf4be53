#include "util/failure.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#include "runtime/core/arithmetic.h"
#include "util/option_values.h"

/* The longest wait is well within the job's grace time. */
enum {
    FIRST_WAIT_MILLISECONDS = 1000,
    LATER_WAIT_MILLISECONDS = 250,
    MAX_WAITS = 12
};

/* Rank 0 is first, unless it is the absent one. A lost rank was missed by the next one, which is therefore
 * alive; and each side of a partitioned network then has a reporter of its own. */
int failure_reporter_place(const olk_error *error, int rank, int ranks) {
    bool rank_0_stalled = error->kind == OLK_ERROR_TIMEOUT && error->rank == 0;
    int first = 0;
    if (error->fatal && (error->kind == OLK_ERROR_RANK_LOST || rank_0_stalled))
        first = (error->rank + 1) % ranks;
    return (rank - first + ranks) % ranks;
}

void failure_wait_for_reporters(int place) {
    int64_t milliseconds =
        FIRST_WAIT_MILLISECONDS + LATER_WAIT_MILLISECONDS * (olk_min_i64(place, MAX_WAITS) - 1);
    nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000L}, NULL);
}

failure_text failure_describe(const olk_error *error) {
    olk_error shown = *error;
    if (strcmp(shown.op, "olk_raise") == 0) {
        shown.op[0] = '\0';
        shown.line = 0;
    }
    failure_text description;
    olk_error_format(&shown, description.text, sizeof description.text);
    return description;
}

void failure_spell_advice_as_flags(olk_error *error) {
    char *advice = strrchr(error->message, ':');
    olk_option_info option = OLK_OPTION_INFO_INIT;
    for (int i = 0; advice && olk_trainer_option(i, &option) == OLK_OK; i++) {
        short_text quoted;
        snprintf(quoted.text, sizeof quoted.text, "`%s`", option.name);
        /* Two dashes take the room of the two quotes. */
        char *found = strstr(advice, quoted.text);
        if (found)
            memcpy(found, flag_of(option.name).text, strlen(quoted.text));
    }
}

bool failure_blames_options(const olk_error *error) {
    return !error->fatal && (error->kind == OLK_ERROR_ARGUMENT || error->kind == OLK_ERROR_NO_BACKEND ||
                             error->kind == OLK_ERROR_UNSUPPORTED);
}

bool failure_blames_options_or_files(const olk_error *error) {
    return failure_blames_options(error) ||
           (!error->fatal && (error->kind == OLK_ERROR_IO || error->kind == OLK_ERROR_PARSE));
}
