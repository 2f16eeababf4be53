/* All that the command prints. Every rank may call these, and one is heard. Each adds the line's end. */
#ifndef OLK_TOOLS_CONSOLE_H
#define OLK_TOOLS_CONSOLE_H

#include "oarlock.h"

void console_start(bool this_rank_prints);
bool console_prints(void);
/* From now on this rank is heard, in place of one that cannot speak. */
void console_take_over(void);

/* A result, on standard output. */
void console_result(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Progress, a warning or an error, on standard error. */
void console_note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A job's error, with its rank, step and call site. */
void console_error(const olk_error *error);

/* Each warning about where the ranks sit. */
void console_warnings(const olk_seating *seating);

/* This rank's warnings from olk_job_warning, after the first `told`. Unlike the rest, every rank is heard.
 * Returns how many have been told now. */
int console_job_warnings(const olk_job *job, int told);

/* A line for a terminal, which whatever is printed next replaces. */
void console_status(const char *text);

#endif
