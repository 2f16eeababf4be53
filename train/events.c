#include "train/events.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/error.h"
#include "train/options/options.h"
#include "train/trainer.h"
#include "util/failure.h"
#include "util/option_values.h"

#define CALLBACK_OP "olk_trainer_raise"

static _Thread_local olk_trainer *listener;

olk_trainer *events_route_to(olk_trainer *trainer) {
    olk_trainer *outer = listener;
    listener = trainer;
    return outer;
}

bool error_is_from_callback(const olk_error *error) {
    return strcmp(error->op, CALLBACK_OP) == 0;
}

/* Another error may come first, and be recovered from. This one then waits for the next event. */
static void raise_in_job(olk_error *raised, olk_job *job) {
    snprintf(raised->op, sizeof raised->op, CALLBACK_OP);
    olk_raise_at(NULL, 0, job, raised);
    if (error_is_from_callback(olk_job_error(job)))
        raised->kind = OLK_OK;
}

void events_send(olk_event event) {
    olk_trainer *trainer = listener;
    if (!trainer || !trainer->callback)
        return;
    event.size = sizeof event;
    event.trainer = trainer;
    event.rank = trainer->rank;
    /* A message often comes between a failed call and the reading of its errno. */
    int code = errno;
    trainer->callback(&event, trainer->callback_context);
    errno = code;
    if (event.job && trainer->raised.kind != OLK_OK)
        raise_in_job(&trainer->raised, event.job);
}

static bool spells_flags(void) {
    return listener && listener->setup.spells_flags;
}

short_text option_name(const char *name) {
    if (spells_flags())
        return flag_of(name);
    short_text quoted;
    snprintf(quoted.text, sizeof quoted.text, "`%s`", name);
    return quoted;
}

void spell_advice(olk_error *error) {
    if (spells_flags())
        failure_spell_advice_as_flags(error);
}

long_text spell_options(const char *format) {
    long_text spelled = {""};
    while (*format) {
        size_t length = strcspn(format + 1, "{}");
        const option_row *row =
            format[0] == '{' && format[length + 1] == '}' ? option_find(format + 1, length) : NULL;
        if (row) {
            text_append(&spelled, "%s", option_name(row->name).text);
            format += length + 2;
        } else {
            text_append(&spelled, "%.*s", (int)length + 1, format);
            format += length + 1;
        }
    }
    return spelled;
}

olk_status option_error(olk_error *error, olk_status kind, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    olk_error_set_list(error, kind, spell_options(format).text, arguments);
    va_end(arguments);
    return kind;
}

void message_append(long_text *to, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_append_list(to, spell_options(format).text, arguments);
    va_end(arguments);
}

static void send_message(olk_level level, const char *format, va_list arguments) {
    char *text;
    if (vasprintf(&text, spell_options(format).text, arguments) < 0)
        text = NULL;
    events_send((olk_event){.kind = OLK_EVENT_MESSAGE,
                            .level = level,
                            .text = text ? text : "the host has no memory left for this message"});
    free(text);
}

void log_from_this_rank(olk_level level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    send_message(level, format, arguments);
    va_end(arguments);
}

#define DEFINE_LOG(function, level)                                                                          \
    void function(const char *format, ...) {                                                                 \
        va_list arguments;                                                                                   \
        va_start(arguments, format);                                                                         \
        if (listener && listener->rank == 0)                                                                 \
            send_message(level, format, arguments);                                                          \
        va_end(arguments);                                                                                   \
    }

DEFINE_LOG(log_info, OLK_LEVEL_INFO)
DEFINE_LOG(log_note, OLK_LEVEL_NOTE)
DEFINE_LOG(log_warning, OLK_LEVEL_WARNING)
DEFINE_LOG(log_result, OLK_LEVEL_RESULT)
