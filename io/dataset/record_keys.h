/* The extra keys with which other trainers' formats change a record's meaning, such as "weight" and "system".
 * Each is either honoured or refused, and any other key is listed as unused. */
#ifndef OLK_IO_DATASET_RECORD_KEYS_H
#define OLK_IO_DATASET_RECORD_KEYS_H

#include <jansson.h>

#include "io/dataset/read_stats.h"

/* Where a key can be: in a record of one of the three forms, or in a message. */
typedef enum olk_key_place {
    OLK_IN_TEXT = 1,
    OLK_IN_COMPLETION = 2,
    OLK_IN_CONVERSATION = 4,
    OLK_IN_ANSWER = 8,
    OLK_IN_OTHER_MESSAGE = 16
} olk_key_place;

typedef struct olk_key_owner {
    json_t *object; /* a record or message whose required keys have been checked */
    olk_key_place place;
    size_t number; /* of a message, from 1 */
    bool thinks;   /* the chat format writes an answer's reasoning */
    bool lenient;  /* as in olk_dataset_options */
} olk_key_owner;

/* The strings belong to the object. */
typedef struct olk_key_effects {
    bool is_masked;     /* None of it counts in the loss. */
    bool only_last;     /* Only the conversation's last answer counts in the loss. */
    const char *system; /* NULL, or the system message that a conversation lacks */
    const char *reasoning;
} olk_key_effects;

olk_status olk_keys_read(olk_key_owner owner, olk_key_effects *effects, olk_read_stats *stats,
                         olk_error *error);

#endif
