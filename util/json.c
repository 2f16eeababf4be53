#include "util/json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

json_t *json_from_bytes(const char *bytes) {
    json_t *value = bytes ? json_string(bytes) : json_null();
    if (value || !bytes)
        return value;

    char *spelled = malloc(4 * strlen(bytes) + 1);
    if (!spelled)
        return NULL;
    size_t length = 0;
    for (const unsigned char *byte = (const unsigned char *)bytes; *byte; byte++)
        length += sprintf(spelled + length, *byte < 0x80 ? "%c" : "\\x%02x", *byte);
    value = json_stringn(spelled, length);
    free(spelled);
    return value;
}

json_t *json_from_real(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_merge(json_t *object, json_t *more) {
    if (json_object_update_new(object, more) == 0)
        return object;
    json_decref(object);
    return NULL;
}

double number_in(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

int64_t integer_in(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

bool json_has_text(const json_t *object, const char *key, const char *text) {
    const char *found = json_string_value(json_object_get(object, key));
    return found && strcmp(found, text) == 0;
}
