/* The preflight job: a small job on the CPU in which the ranks check their input and compare their
 * options, before any device is started or any file is written. They then all go on or all stop.
 *
 * The real job cannot do this, since it needs options that some rank may have failed to read. A rank reports
 * its progress to this job while it checks its input, so that a slow rank is not taken for a lost one. */
#ifndef OLK_UTIL_PREFLIGHT_H
#define OLK_UTIL_PREFLIGHT_H

#include <jansson.h>

#include "oarlock.h"

/* Below this many seconds, a busy host alone would make ranks miss their heartbeats. */
#define MIN_TIMEOUT 0.1

/* The options of the preflight job. `threads` matters if a model's weights are read in it. */
olk_job_options preflight_job_options(double timeout, int64_t threads);

/* Returns OLK_OK on every rank if all have equal `settings`, which may be NULL for lack of memory. Otherwise
 * the job has an error, and this fails as preflight_failed_elsewhere does. Collective. */
olk_status preflight_compare(olk_job *preflight, json_t *settings, olk_error *error);

/* Gives this rank a failure to return, once the job has an error of its own. Local. */
olk_status preflight_failed_elsewhere(olk_job *preflight, olk_error *error);

typedef enum preflight_verdict {
    PREFLIGHT_AGREED,
    PREFLIGHT_REFUSED, /* the input is bad, and the error's message alone says why */
    PREFLIGHT_FAILED   /* the job or the machine has failed */
} preflight_verdict;

/* Destroys the job, and returns the same on every rank. `failure` is this rank's own, or NULL.
 * Collective. */
preflight_verdict preflight_end(olk_job *preflight, const olk_error *failure, olk_error *error);

#endif
