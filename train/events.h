/* All that the trainer says. It prints nothing, and passes messages and events to the caller's callback.
 *
 * A format may name an option in braces, as in "{min_lr} %g is too high". The caller has chosen how that is
 * spelled. Only the format is searched for braces, never an argument, which may be a user's text. */
#ifndef OLK_TRAIN_EVENTS_H
#define OLK_TRAIN_EVENTS_H

#include "oarlock.h"
#include "util/values.h"

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Sends this thread's messages and events to a trainer, or with NULL nowhere. Returns the one that had them,
 * for the caller to restore. Helpers can therefore warn without being given the trainer. */
olk_trainer *events_route_to(olk_trainer *trainer);

/* Every rank may call these, and rank 0 is heard. */
void log_info(const char *format, ...) PRINTF_LIKE(1);
void log_note(const char *format, ...) PRINTF_LIKE(1);
void log_warning(const char *format, ...) PRINTF_LIKE(1);
void log_result(const char *format, ...) PRINTF_LIKE(1);

/* A message that is heard on whichever rank calls this. */
void log_from_this_rank(olk_level level, const char *format, ...) PRINTF_LIKE(2);

/* Calls the callback on this rank. An error that the callback has raised becomes that of the event's job. */
void events_send(olk_event event);

/* Whether a job's error is one that a callback has raised. Whatever its kind, the run must not go on. */
bool error_is_from_callback(const olk_error *error);

/* An option's name as the caller spells it. */
short_text option_name(const char *name);

/* Spells the options that an error of a lower layer names in its advice. */
void spell_advice(olk_error *error);

/* A literal, olk_error_set and text_append, with the options in braces spelled out. */
long_text spell_options(const char *format);
olk_status option_error(olk_error *error, olk_status kind, const char *format, ...) PRINTF_LIKE(3);
void message_append(long_text *to, const char *format, ...) PRINTF_LIKE(2);

#endif
