/* The keys with which other trainers' formats change a record's meaning. Each is honoured or refused, and any
 * other is listed as unused. */
#ifndef OLK_IO_DATASET_RECORD_KEYS_H
#define OLK_IO_DATASET_RECORD_KEYS_H

#include <jansson.h>

#include "io/dataset/read_stats.h"

/* What has keys: a record of one of three forms, or a message. */
typedef enum olk_key_place {
    OLK_IN_TEXT = 1,
    OLK_IN_COMPLETION = 2,
    OLK_IN_CONVERSATION = 4,
    OLK_IN_ANSWER = 8,
    OLK_IN_OTHER_MESSAGE = 16
} olk_key_place;

typedef struct olk_key_owner {
    json_t *object; /* whose form has been checked */
    olk_key_place place;
    size_t number; /* of a message, from 1 */
    bool thinks;   /* the chat format writes an answer's reasoning */
    bool lenient;  /* as in olk_dataset_options */
} olk_key_owner;

/* The strings belong to the object. */
typedef struct olk_key_effects {
    bool is_masked;     /* none of it is a target */
    bool only_last;     /* of a conversation's answers, only the last is */
    const char *system; /* NULL, or the system message that a conversation lacks */
    const char *reasoning;
} olk_key_effects;

olk_status olk_keys_read(olk_key_owner owner, olk_key_effects *effects, olk_tally *tally, olk_error *error);

#endif
