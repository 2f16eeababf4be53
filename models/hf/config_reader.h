/* Typed, bounded values from a JSON object. */
#ifndef OLK_MODELS_HF_CONFIG_READER_H
#define OLK_MODELS_HF_CONFIG_READER_H

#include <jansson.h>

#include "oarlock/error.h"

/* The first error is kept in `error`, and a bad value reads as its fallback, so reads need no check
 * between them. A key that is absent gives the fallback too. */
typedef struct olk_config_reader {
    json_t *object;
    const char *path;
    olk_error *error; /* starts as OLK_OK */
} olk_config_reader;

void olk_config_refuse(const olk_config_reader *reader, olk_status kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Refuses with "<key> is <its value>; <reason>". */
void olk_config_refuse_key(const olk_config_reader *reader, olk_status kind, const char *key,
                           const char *reason);

/* Whether the key is there and not null. */
bool olk_config_has(const olk_config_reader *reader, const char *key);

int64_t olk_config_integer(const olk_config_reader *reader, const char *key, int64_t fallback, int64_t least,
                           int64_t most);
/* The same, for keys where null also means the fallback. */
int64_t olk_config_integer_or_null(const olk_config_reader *reader, const char *key, int64_t fallback,
                                   int64_t least, int64_t most);
/* For a size from 1 whose key means one thing by its absence and another by null. */
int64_t olk_config_nullable_integer(const olk_config_reader *reader, const char *key, int64_t if_absent,
                                    int64_t if_null, int64_t most);
double olk_config_real(const olk_config_reader *reader, const char *key, double fallback, double least,
                       double most);
bool olk_config_flag(const olk_config_reader *reader, const char *key, bool fallback);

/* The index of the key's string among `choices`, which end in NULL; the fallback is the first. */
int olk_config_choice(const olk_config_reader *reader, const char *key, const char *const *choices);

/* These refuse a flag that is set to the other value. An absent flag is accepted. */
void olk_config_require_true(const olk_config_reader *reader, const char *key);
void olk_config_require_false(const olk_config_reader *reader, const char *key);

#endif
