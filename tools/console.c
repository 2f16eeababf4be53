#include "tools/console.h"

#include <stdarg.h>
#include <stdio.h>

#define ERASE_TO_LINE_END "\033[K"

static bool prints;
static bool status_showing;

void console_start(bool this_rank_prints) {
    prints = this_rank_prints;
    /* One write for each line, so that a launcher forwards it in one piece. */
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
}

bool console_prints(void) {
    return prints;
}

void console_take_over(void) {
    prints = true;
}

static void print_line(FILE *stream, const char *format, va_list arguments) {
    if (!prints)
        return;
    if (status_showing)
        fputs("\r" ERASE_TO_LINE_END, stderr);
    status_showing = false;
    vfprintf(stream, format, arguments);
    fputc('\n', stream);
    /* A launcher kills the other ranks once one has failed, and buffered text would go with them. */
    fflush(stream);
}

void console_result(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line(stdout, format, arguments);
    va_end(arguments);
}

void console_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line(stderr, format, arguments);
    va_end(arguments);
}

void console_error(const olk_error *error) {
    char text[OLK_ERROR_TEXT_SIZE];
    olk_error_format(error, text, sizeof text);
    console_note("oarlock: %s", text);
}

void console_status(const char *text) {
    if (!prints)
        return;
    fprintf(stderr, "\r%s" ERASE_TO_LINE_END, text);
    fflush(stderr);
    status_showing = true;
}

void console_warnings(const olk_seating *seating) {
    for (int i = 0; olk_seating_warning(seating, i); i++)
        console_note("warning: %s", olk_seating_warning(seating, i));
}

int console_job_warnings(const olk_job *job, int told) {
    bool printed = prints;
    prints = true;
    for (; olk_job_warning(job, told); told++)
        console_note("warning: rank %d: %s", olk_job_rank(job, OLK_AXIS_WORLD), olk_job_warning(job, told));
    prints = printed;
    return told;
}
