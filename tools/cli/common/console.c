#include "tools/cli/common/console.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/failure.h"
#include "util/json.h"
#include "util/values.h"

#define ERASE_TO_LINE_END "\033[K"

static bool prints;
static bool status_showing;
static int why_result_lost; /* an errno, or 0 */

/* Read-only, so that writing to one still fails. */
void console_reserve_streams(void) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            open("/dev/null", O_RDONLY);
}

void console_start(bool this_rank_prints) {
    prints = this_rank_prints;
    /* One write for each line, so that a launcher forwards it whole. */
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
}

bool console_prints(void) {
    return prints;
}

/* Which the caller frees; or NULL. */
static char *format_escaped(const char *format, va_list arguments) {
    char *raw;
    if (vasprintf(&raw, format, arguments) < 0)
        return NULL;
    size_t size = olk_escape_text(raw, NULL, 0) + 1;
    char *escaped = malloc(size);
    olk_escape_text(raw, escaped, size);
    free(raw);
    return escaped;
}

/* Returns 0, or the errno of its failure. */
static int print_line(FILE *stream, const char *format, va_list arguments) {
    if (status_showing)
        fputs("\r" ERASE_TO_LINE_END, stderr);
    status_showing = false;
    char *line = format_escaped(format, arguments);
    /* A launcher kills the other ranks once one has failed, and buffered text would go with them. */
    int failure = line && fprintf(stream, "%s\n", line) >= 0 && fflush(stream) == 0 ? 0 : errno;
    free(line);
    return failure;
}

void console_result(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int failure = prints ? print_line(stdout, format, arguments) : 0;
    va_end(arguments);
    if (failure)
        why_result_lost = failure;
}

void console_json(json_t *result) {
    char *text = json_dumps(result, JSON_STYLE);
    if (text)
        console_result("%s", text);
    else
        why_result_lost = ENOMEM;
    free(text);
    json_decref(result);
}

bool console_results_written(void) {
    /* popt prints the help by itself. */
    if (fflush(stdout) != 0)
        why_result_lost = errno;
    /* NFS may tell of a full disk only when a descriptor is closed. */
    int copy = prints ? dup(STDOUT_FILENO) : -1;
    if (copy >= 0 && close(copy) != 0)
        why_result_lost = errno;
    if (why_result_lost)
        console_note("oarlock: cannot write the result to standard output: %s", strerror(why_result_lost));
    return !why_result_lost;
}

void console_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (prints)
        print_line(stderr, format, arguments);
    va_end(arguments);
}

void console_note_from_this_rank(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line(stderr, format, arguments);
    va_end(arguments);
}

void console_error(const olk_error *error) {
    console_note("oarlock: %s", failure_describe(error).text);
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

void console_dropped_bytes(const char *name, int64_t count) {
    if (count > 0)
        console_note("warning: %s has %s that the tokenizer has no token for, and drops", name,
                     format_counted(count, "byte").text);
}

int console_job_warnings(const olk_job *job, int told) {
    for (; olk_job_warning(job, told); told++)
        console_note_from_this_rank("warning: rank %d: %s", olk_job_rank(job, OLK_AXIS_WORLD),
                                    olk_job_warning(job, told));
    return told;
}
