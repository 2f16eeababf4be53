#include "util/option_values.h"

#include <stdio.h>
#include <string.h>

const char *const device_names[] = {
    [OLK_DEVICE_AUTO] = "auto", [OLK_DEVICE_CPU] = "cpu", [OLK_DEVICE_CUDA] = "cuda", NULL};
const char *const dtype_names[] = {[OLK_F32] = "f32", [OLK_BF16] = "bf16", NULL};

short_text flag_of(const char *name) {
    short_text flag;
    snprintf(flag.text, sizeof flag.text, "--%s", name);
    for (char *letter = flag.text; *letter; letter++)
        if (*letter == '_')
            *letter = '-';
    return flag;
}

static olk_status refuse(const char *option, const char *wanted, const char *text, olk_error *error) {
    return olk_error_set(error, OLK_ERROR_ARGUMENT, "%s takes %s, not '%s'", option, wanted, text);
}

olk_status read_integer(const char *option, const char *text, value_range range, int64_t *value,
                        olk_error *error) {
    int64_t least = (int64_t)range.least, most = range.most > 0 ? (int64_t)range.most : INT64_MAX, parsed;
    if (parse_integer(text, &parsed) && parsed >= least && parsed <= most) {
        *value = parsed;
        return OLK_OK;
    }
    long_text wanted = {""};
    text_append(&wanted, "a whole number from %s to %s", format_count(least).text, format_count(most).text);
    return refuse(option, wanted.text, text, error);
}

static bool is_in_range(double value, value_range range) {
    if (value < range.least || (range.excludes_least && value == range.least))
        return false;
    return range.most == 0 || value < range.most || (!range.excludes_most && value == range.most);
}

olk_status read_real(const char *option, const char *text, value_range range, double *value,
                     olk_error *error) {
    double parsed;
    if (parse_real(text, &parsed) && is_in_range(parsed, range)) {
        *value = parsed;
        return OLK_OK;
    }
    long_text wanted = {""};
    text_append(&wanted, "a number that is %s %g", range.excludes_least ? "above" : "at least", range.least);
    if (range.most > 0)
        text_append(&wanted, " and %s %g", range.excludes_most ? "below" : "at most", range.most);
    return refuse(option, wanted.text, text, error);
}

olk_status read_size(const char *option, const char *text, int64_t *bytes, olk_error *error) {
    int64_t parsed;
    if (!parse_size(text, &parsed) || parsed <= 0)
        return refuse(option, "a size above zero, in bytes or with a unit as in 512MiB or 80GB", text, error);
    *bytes = parsed;
    return OLK_OK;
}

olk_status read_duration(const char *option, const char *text, double *seconds, olk_error *error) {
    double parsed;
    if (!parse_duration(text, &parsed) || parsed <= 0)
        return refuse(option, "a time above zero with a unit, as in 90s, 30m, 4h or 2d, or as HH:MM:SS", text,
                      error);
    *seconds = parsed;
    return OLK_OK;
}

olk_status read_choice(const char *option, const char *text, const char *const *choices, int *index,
                       olk_error *error) {
    long_text wanted = {""};
    for (int i = 0; choices[i]; i++) {
        if (strcmp(text, choices[i]) == 0) {
            *index = i;
            return OLK_OK;
        }
        if (i > 0)
            text_append(&wanted, "%s", choices[i + 1] ? ", " : " or ");
        text_append(&wanted, "%s", choices[i]);
    }
    return refuse(option, wanted.text, text, error);
}
