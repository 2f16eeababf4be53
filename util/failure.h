/* Who reports a job's error, in what words, and whether the user's input is to blame. None of this is
 * collective, since ranks may be missing. */
#ifndef OLK_UTIL_FAILURE_H
#define OLK_UTIL_FAILURE_H

#include "oarlock.h"

/* This rank's place in the queue of ranks that may report the error. The rank with place 0 reports it. */
int failure_reporter_place(const olk_error *error, int rank, int ranks);

/* After a fatal error, waits until the ranks ahead in that queue have had time to report it. A launcher kills
 * all ranks once one has exited. */
void failure_wait_for_reporters(int place);

typedef struct failure_text {
    char text[OLK_ERROR_TEXT_SIZE];
} failure_text;

/* The error with its rank, its step and, unless it was raised by hand, its call site. */
failure_text failure_describe(const olk_error *error);

/* The layers below the trainer cannot know how a program spells its options. They name one as `seq_len`, in
 * the advice after a message's last colon. This respells those as flags, as in --seq-len. */
void failure_spell_advice_as_flags(olk_error *error);

/* Whether an error from creating a job, or from loading a model, is for the user to mend in the options. */
bool failure_blames_options(const olk_error *error);
bool failure_blames_options_or_files(const olk_error *error);

#endif
