#include "tools/cli/report/html.h"
#include "runtime/core/arithmetic.h"

#include <math.h>
#include <string.h>

#define MAX_TEXT_BYTES 2000
#define MAX_ELEMENTS 50

static void write_text(FILE *page, const char *text, size_t length) {
    size_t shown = olk_min_size(length, MAX_TEXT_BYTES);
    while (shown < length && (text[shown] & 0xc0) == 0x80)
        shown++;
    for (size_t i = 0; i < shown; i++) {
        unsigned char byte = (unsigned char)text[i];
        if (byte < ' ' && byte != '\n' && byte != '\t')
            fprintf(page, "\\x%02x", byte);
        else if (strchr("<>&\"'", byte))
            fprintf(page, "&#%d;", byte);
        else
            fputc(byte, page);
    }
    fputs(shown < length ? "…" : "", page);
}

void html_text(FILE *page, const char *text) {
    write_text(page, text, strlen(text));
}

static void write_scalar(FILE *page, const json_t *value) {
    if (json_is_string(value))
        write_text(page, json_string_value(value), json_string_length(value));
    else if (json_is_number(value))
        fprintf(page, "%.15g", json_number_value(value));
    else if (json_is_boolean(value))
        fputs(json_is_true(value) ? "yes" : "no", page);
    else
        fputs(json_is_array(value) || json_is_object(value) ? "…" : "none", page);
}

void html_value(FILE *page, const json_t *value) {
    size_t count = json_array_size(value) + json_object_size(value);
    if (count == 0)
        write_scalar(page, json_is_array(value) ? NULL : value);
    void *member = json_object_iter((json_t *)value);
    for (size_t i = 0; i < count && i < MAX_ELEMENTS; i++) {
        fputs(i > 0 ? ", " : "", page);
        if (member) {
            html_text(page, json_object_iter_key(member));
            fputs(": ", page);
        }
        write_scalar(page, member ? json_object_iter_value(member) : json_array_get(value, i));
        member = json_object_iter_next((json_t *)value, member);
    }
    if (count > MAX_ELEMENTS)
        fprintf(page, ", and %s more", format_count((int64_t)(count - MAX_ELEMENTS)).text);
}

short_text format_percent(double fraction) {
    short_text out;
    int decimals = fraction < 0.0995 ? 1 : 0;
    snprintf(out.text, sizeof out.text, "%.*f%%", decimals, 100 * fmin(fraction, 1e6));
    return out;
}

short_text format_seconds(double seconds) {
    short_text out;
    double minutes = round(seconds / 60);
    if (seconds < 0.9995e-3)
        snprintf(out.text, sizeof out.text, "%.3g µs", 1e6 * seconds);
    else if (seconds < 0.9995)
        snprintf(out.text, sizeof out.text, "%.3g ms", 1e3 * seconds);
    else if (seconds < 120)
        snprintf(out.text, sizeof out.text, "%.3g s", seconds);
    else if (minutes < 120)
        snprintf(out.text, sizeof out.text, "%.3g min", seconds / 60);
    else if (minutes < 48 * 60)
        snprintf(out.text, sizeof out.text, "%.0f h %02.0f min", floor(minutes / 60), fmod(minutes, 60));
    else
        snprintf(out.text, sizeof out.text, "%.3g days", seconds / 86400);
    return out;
}

short_text format_scaled(double value, const char *between) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
    int power = 0;
    for (; value >= 999.5 && power + 1 < COUNT_OF(prefixes); power++)
        value /= 1000;
    short_text out;
    snprintf(out.text, sizeof out.text, "%.3g%s%s", value, between, prefixes[power]);
    return out;
}
