/* All that the command prints. Every rank may call these, and one is heard. Each adds the line's end, and
 * escapes what a terminal would obey. */
#ifndef OLK_TOOLS_CLI_COMMON_CONSOLE_H
#define OLK_TOOLS_CLI_COMMON_CONSOLE_H

#include <jansson.h>

#include "oarlock.h"

/* Call before any file is opened, which could take the number of a standard stream that is closed. */
void console_reserve_streams(void);
void console_start(bool this_rank_prints);
bool console_prints(void);

/* A result, on standard output. */
void console_result(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A result as one line of JSON. Takes over the reference to `result`; NULL stands for a lack of memory. */
void console_json(json_t *result);

/* Returns whether every result so far has been written, and says why if not. */
bool console_results_written(void);

/* Progress, a warning or an error, on standard error. */
void console_note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The same from whichever rank calls it. */
void console_note_from_this_rank(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A job's error, with its rank, step and call site. */
void console_error(const olk_error *error);

/* Each warning about the ranks' affinity. */
void console_warnings(const olk_seating *seating);

/* Warns of any bytes that the tokenizer dropped from the text of the option or file `name`. */
void console_dropped_bytes(const char *name, int64_t count);

/* This rank's warnings from olk_job_warning, after the first `told`. Unlike the rest, every rank is heard.
 * Returns how many have been told now. */
int console_job_warnings(const olk_job *job, int told);

/* A line for a terminal, which whatever is printed next replaces. */
void console_status(const char *text);

#endif
