/* Escapes text for the terminal. File names, keys and data end up in messages, and a terminal would obey any
 * control characters in them. */
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#include "oarlock/error.h"

typedef struct spelling {
    char text[8];
    int bytes_read;
} spelling;

/* DEL and the C1 controls are written with \u and not \x, so that JSON is still valid after it has been
 * escaped. */
static spelling spell_first_character(const char *text) {
    int32_t code;
    int length = (int)utf8proc_iterate((const uint8_t *)text, (utf8proc_ssize_t)strnlen(text, 4), &code);
    spelling first = {.bytes_read = length > 0 ? length : 1};
    if (length <= 0 || (code < ' ' && code != '\n' && code != '\t'))
        snprintf(first.text, sizeof first.text, "\\x%02x", (uint8_t)text[0]);
    else if (code >= 0x7f && code < 0xa0)
        snprintf(first.text, sizeof first.text, "\\u%04x", (uint8_t)code);
    else
        memcpy(first.text, text, (size_t)length);
    return first;
}

size_t olk_escape_text(const char *source, char *text, size_t size) {
    size_t length = 0;
    if (!text)
        size = 0;
    if (size > 0)
        text[0] = '\0';
    while (source && *source) {
        spelling next = spell_first_character(source);
        size_t end = length + strlen(next.text);
        if (end < size)
            memcpy(text + length, next.text, end - length + 1);
        length = end;
        source += next.bytes_read;
    }
    return length;
}
