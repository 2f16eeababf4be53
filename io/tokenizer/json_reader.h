/* Reading the fields of a tokenizer's JSON files. The first failure is kept, so code can read several fields
 * and then ask olk_reader_ok once. */
#ifndef OLK_IO_TOKENIZER_JSON_READER_H
#define OLK_IO_TOKENIZER_JSON_READER_H

#include <jansson.h>

#include "io/tokenizer/text.h"
#include "oarlock/error.h"

typedef struct olk_json_reader {
    const char *path;
    olk_error error;
} olk_json_reader;

static inline bool olk_reader_ok(const olk_json_reader *reader) {
    return reader->error.kind == OLK_OK;
}

/* Records the first failure, with the file's path before its message. Returns false. */
bool olk_reader_fail(olk_json_reader *reader, olk_status kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define OLK_MALFORMED(reader, ...) (olk_reader_fail(reader, OLK_ERROR_PARSE, __VA_ARGS__), false)
#define OLK_REFUSE(reader, ...) (olk_reader_fail(reader, OLK_ERROR_UNSUPPORTED, __VA_ARGS__), false)

/* Loads the JSON object in the reader's file, which the caller releases. Returns NULL on failure. */
json_t *olk_reader_load(olk_json_reader *reader);

/* A field that is absent or null gives `otherwise`, and is an error if that is NULL. After an error a string
 * is empty. */
bool olk_read_flag(olk_json_reader *reader, const json_t *object, const char *key, bool otherwise);
const char *olk_read_string(olk_json_reader *reader, const json_t *object, const char *key,
                            const char *otherwise);

/* The index of a string among `names`, which end in NULL. */
int olk_read_choice(olk_json_reader *reader, const json_t *object, const char *key, const char *otherwise,
                    const char *const *names);

/* Calls `read` for the stage in `node`, or for each in turn if it is a Sequence, whose list is under
 * `list_key`. A `node` that is absent or null has none. */
typedef bool olk_stage_reader(olk_json_reader *reader, const json_t *node, const char *type, void *context);
bool olk_read_stages(olk_json_reader *reader, const json_t *node, const char *list_key,
                     olk_stage_reader *read, void *context);

/* A stage's short string, such as what it prepends. */
enum {
    OLK_MAX_PHRASE = 32
};
typedef struct olk_phrase {
    char text[OLK_MAX_PHRASE];
    size_t size;
} olk_phrase;

static inline olk_text_span olk_phrase_span(const olk_phrase *phrase) {
    return (olk_text_span){phrase->text, phrase->size};
}

olk_phrase olk_read_phrase(olk_json_reader *reader, const json_t *object, const char *key);
olk_phrase olk_read_character(olk_json_reader *reader, const json_t *object, const char *key);
/* A stage's "pattern", which must be a String that is not empty. */
olk_phrase olk_read_literal(olk_json_reader *reader, const json_t *node);

/* When a Metaspace, as a pre-tokenizer or a decoder, puts its character before a text. */
typedef enum olk_prepend_scheme {
    OLK_PREPEND_NEVER,
    OLK_PREPEND_FIRST,
    OLK_PREPEND_ALWAYS
} olk_prepend_scheme;
olk_prepend_scheme olk_read_prepend_scheme(olk_json_reader *reader, const json_t *node);

#endif
