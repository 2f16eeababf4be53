#include "util/values.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/decimal.h"

/* strtod and strtoll also take leading spaces, and strtod hexadecimal, "inf" and "nan". */
static bool is_made_of(const char *text, const char *characters) {
    return text[0] && text[strspn(text, characters)] == '\0';
}

bool parse_integer(const char *text, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return is_made_of(text, "+-0123456789") && *end == '\0' && errno == 0;
}

bool parse_real(const char *text, double *value) {
    char *end;
    errno = 0;
    *value = olk_read_decimal(text, &end);
    return is_made_of(text, "+-0123456789.eE") && *end == '\0' && errno == 0;
}

bool parse_size(const char *text, int64_t *bytes) {
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"B", 1},        {"kB", 1e3},     {"MB", 1e6},     {"GB", 1e9},    {"TB", 1e12},
                 {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
    if (parse_integer(text, bytes))
        return true;

    char *end;
    double number = olk_read_decimal(text, &end);
    if (end == text || end != text + strspn(text, "0123456789."))
        return false;
    const char *unit = *end == ' ' ? end + 1 : end;
    for (int i = 0; i < COUNT_OF(units); i++) {
        if (strcasecmp(unit, units[i].name) == 0 && number * units[i].bytes < 0x1p63) {
            *bytes = llround(number * units[i].bytes);
            return true;
        }
    }
    return false;
}

static bool parse_clock(const char *text, double *seconds) {
    int days = 0, hours, minutes, rest, used = 0;
    if (!is_made_of(text, "0123456789:-") || text[0] == '-')
        return false;
    bool read = strchr(text, '-')
                    ? sscanf(text, "%9d-%9d:%2d:%2d%n", &days, &hours, &minutes, &rest, &used) == 4
                    : sscanf(text, "%9d:%2d:%2d%n", &hours, &minutes, &rest, &used) == 3;
    if (!read || text[used] || strchr(text, '-') != strrchr(text, '-') || minutes >= 60 || rest >= 60)
        return false;
    *seconds = ((days * 24.0 + hours) * 60 + minutes) * 60 + rest;
    return true;
}

bool parse_duration(const char *text, double *seconds) {
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}};
    char *end;
    double number = olk_read_decimal(text, &end);
    for (int i = 0; end != text && end == text + strspn(text, "0123456789.") && i < COUNT_OF(units); i++) {
        if (strcasecmp(end + (*end == ' '), units[i].name) == 0) {
            *seconds = number * units[i].seconds;
            return isfinite(*seconds);
        }
    }
    return parse_clock(text, seconds);
}

short_text format_count(int64_t count) {
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRId64, count);
    short_text result = {0};
    char *next = result.text;
    for (int i = 0; i < length; i++) {
        if (i > 0 && digits[i - 1] != '-' && (length - i) % 3 == 0)
            *next++ = ',';
        *next++ = digits[i];
    }
    return result;
}

short_text format_counted(int64_t count, const char *noun) {
    short_text result = format_count(count);
    size_t length = strlen(result.text);
    snprintf(result.text + length, sizeof result.text - length, " %s%s", noun, count == 1 ? "" : "s");
    return result;
}

short_text format_size(int64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double number = (double)bytes;
    int unit = 0;
    for (; number >= 1024 && unit < COUNT_OF(units) - 1; unit++)
        number /= 1024;
    short_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, number, units[unit]);
    return result;
}

short_text format_duration(double seconds) {
    int whole = (int)lround(fmin(seconds, INT32_MAX));
    short_text result;
    if (whole >= 3600)
        snprintf(result.text, sizeof result.text, "%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
    else
        snprintf(result.text, sizeof result.text, "%d:%02d", whole / 60, whole % 60);
    return result;
}

short_text format_fingerprint(uint64_t hash) {
    short_text hex;
    snprintf(hex.text, sizeof hex.text, "%016" PRIx64, hash);
    return hex;
}

void text_append_list(long_text *to, const char *format, va_list arguments) {
    size_t length = strlen(to->text), room = sizeof to->text - length;
    if ((size_t)vsnprintf(to->text + length, room, format, arguments) >= room)
        memcpy(to->text + sizeof to->text - sizeof "...", "...", sizeof "...");
}

void text_append(long_text *to, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_append_list(to, format, arguments);
    va_end(arguments);
}
