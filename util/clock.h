/* Reading the time, and waiting for a deadline. */
#ifndef OLK_UTIL_CLOCK_H
#define OLK_UTIL_CLOCK_H

#include "oarlock.h"

/* Seconds on a clock that never goes back. */
double clock_seconds(void);

/* Seconds since 1970. */
double calendar_seconds(void);

/* Sleeps a little and returns true, unless clock_seconds is past the deadline. `job`, which is told that this
 * rank is busy, may be NULL. */
bool pause_until(double deadline, olk_job *job);

#endif
