/* Reading the keys of config.json, with errors that give the key, its value and what would work. */
#include "models/hf/config_reader.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "runtime/core/error.h"

void olk_config_refuse(const olk_config_reader *reader, olk_status kind, const char *format, ...) {
    if (reader->error->kind != OLK_OK)
        return;
    va_list arguments;
    va_start(arguments, format);
    olk_error_set_list(reader->error, kind, format, arguments);
    va_end(arguments);
    olk_error_set(reader->error, kind, "%s: %s", reader->path, reader->error->message);
}

void olk_config_refuse_key(const olk_config_reader *reader, olk_status kind, const char *key,
                           const char *reason) {
    json_t *value = json_object_get(reader->object, key);
    char text[200] = "";
    if (!value)
        strcpy(text, "missing");
    else if (json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)) >=
             sizeof text)
        strcpy(text, "set");
    olk_config_refuse(reader, kind, "%s is %s; %s", key, text, reason);
}

bool olk_config_has(const olk_config_reader *reader, const char *key) {
    json_t *value = json_object_get(reader->object, key);
    return value && !json_is_null(value);
}

int64_t olk_config_integer(const olk_config_reader *reader, const char *key, int64_t fallback, int64_t least,
                           int64_t most) {
    json_t *value = json_object_get(reader->object, key);
    if (json_is_integer(value) && json_integer_value(value) >= least && json_integer_value(value) <= most)
        return json_integer_value(value);
    if (value) {
        char reason[96];
        snprintf(reason, sizeof reason, "it must be an integer from %" PRId64 " to %" PRId64, least, most);
        olk_config_refuse_key(reader, OLK_ERROR_PARSE, key, reason);
    }
    return fallback;
}

int64_t olk_config_integer_or_null(const olk_config_reader *reader, const char *key, int64_t fallback,
                                   int64_t least, int64_t most) {
    return olk_config_has(reader, key) ? olk_config_integer(reader, key, fallback, least, most) : fallback;
}

int64_t olk_config_nullable_integer(const olk_config_reader *reader, const char *key, int64_t if_absent,
                                    int64_t if_null, int64_t most) {
    bool is_null = json_is_null(json_object_get(reader->object, key));
    return is_null ? if_null : olk_config_integer(reader, key, if_absent, 1, most);
}

double olk_config_real(const olk_config_reader *reader, const char *key, double fallback, double least,
                       double most) {
    json_t *value = json_object_get(reader->object, key);
    if (json_is_number(value) && json_number_value(value) >= least && json_number_value(value) <= most)
        return json_number_value(value);
    if (value) {
        char reason[96];
        snprintf(reason, sizeof reason, "it must be a number from %g to %g", least, most);
        olk_config_refuse_key(reader, OLK_ERROR_PARSE, key, reason);
    }
    return fallback;
}

bool olk_config_flag(const olk_config_reader *reader, const char *key, bool fallback) {
    json_t *value = json_object_get(reader->object, key);
    if (json_is_boolean(value))
        return json_is_true(value);
    if (value)
        olk_config_refuse_key(reader, OLK_ERROR_PARSE, key, "it must be true or false");
    return fallback;
}

int olk_config_choice(const olk_config_reader *reader, const char *key, const char *const *choices) {
    json_t *value = json_object_get(reader->object, key);
    if (!value)
        return 0;
    char reason[256] = "supported are ";
    for (int i = 0; choices[i]; i++) {
        if (json_is_string(value) && strcmp(json_string_value(value), choices[i]) == 0)
            return i;
        size_t used = strlen(reason);
        snprintf(reason + used, sizeof reason - used, "%s%s", i > 0 ? ", " : "", choices[i]);
    }
    olk_config_refuse_key(reader, OLK_ERROR_UNSUPPORTED, key, reason);
    return 0;
}

void olk_config_require_true(const olk_config_reader *reader, const char *key) {
    if (!olk_config_flag(reader, key, true))
        olk_config_refuse_key(reader, OLK_ERROR_UNSUPPORTED, key, "only true is supported");
}

void olk_config_require_false(const olk_config_reader *reader, const char *key) {
    if (olk_config_flag(reader, key, false))
        olk_config_refuse_key(reader, OLK_ERROR_UNSUPPORTED, key, "only false is supported");
}
