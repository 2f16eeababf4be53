/* Numbers as people type and read them. */
#ifndef OLK_UTIL_VALUES_H
#define OLK_UTIL_VALUES_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>

/* Each returns false unless the whole of `text` is such a value, in decimal, and it fits. */
bool parse_integer(const char *text, int64_t *value);
bool parse_real(const char *text, double *value);
/* Whole bytes, or a number with a unit such as MiB or GB, in any case. */
bool parse_size(const char *text, int64_t *bytes);
/* A number with s, m, h or d; or [D-]HH:MM:SS. Slurm reads a bare number or one colon as minutes, and others
 * do not, so both are refused. */
bool parse_duration(const char *text, double *seconds);

/* Returned by value, so that `format_size(n).text` can be an argument of printf. */
typedef struct short_text {
    char text[48];
} short_text;

short_text format_count(int64_t count);                     /* 1,234,567 */
short_text format_counted(int64_t count, const char *noun); /* 1 step, 2,048 steps */
short_text format_size(int64_t bytes);                      /* 1.5 GiB */
short_text format_fingerprint(uint64_t hash);               /* 16 hexadecimal digits */
short_text format_duration(double seconds);                 /* 1:02:03, or 2:03 */

/* A text that is built by appending, and fits in an error's message. */
typedef struct long_text {
    char text[1024];
} long_text;

/* A text that has run out of room ends in "...". */
void text_append(long_text *to, const char *format, ...) __attribute__((format(printf, 2, 3)));
void text_append_list(long_text *to, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));

#endif
