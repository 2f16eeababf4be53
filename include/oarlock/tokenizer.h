/* BPE tokenizers from Hugging Face's `tokenizer.json`, with exactly the ids of its `tokenizers` library.
 * Everything here is local and needs no job. A tokenizer never changes, so threads may share it; each thread
 * has an encoder of its own. */
#ifndef OARLOCK_TOKENIZER_H
#define OARLOCK_TOKENIZER_H

#include "oarlock/error.h"

typedef struct olk_tokenizer olk_tokenizer; /* A vocabulary and its rules. */
typedef struct olk_encoder olk_encoder;     /* What one thread encodes with. */

/* Reads a `tokenizer.json`, or the one in a folder along with the tokens that the folder's
 * `tokenizer_config.json`, `special_tokens_map.json` and `added_tokens.json` add. A stage that is not
 * implemented, or files that contradict each other, are an OLK_ERROR_UNSUPPORTED that names them. Returns a
 * tokenizer that the caller closes, or NULL, which may be closed. */
OLK_API olk_tokenizer *olk_tokenizer_open(const char *path, olk_error *error);
OLK_API void olk_tokenizer_close(olk_tokenizer *tokenizer);

/* The same, but `tokenizer.json` alone decides the ids: the other files add no token, and may contradict it.
 * That is right only for a model that is known to have been trained in that way. */
OLK_API olk_tokenizer *olk_tokenizer_open_leniently(const char *path, olk_error *error);

/* What olk_tokenizer_describe fills. */
typedef struct olk_tokenizer_info {
    size_t size;
    uint64_t fingerprint;  /* a hash of all that determines ids, however the files spell it */
    int32_t vocabulary;    /* the highest id, plus one */
    int32_t bos;           /* the `bos_token`, or else the first that is added before; or -1 */
    int32_t end_of_text;   /* the `eos_token`, or else a customary one such as "<|endoftext|>"; or -1 */
    int32_t added_before;  /* how many tokens OLK_ENCODE_ADD_BEFORE adds */
    int32_t added_after;   /* and OLK_ENCODE_ADD_AFTER */
    int32_t longest_token; /* the most bytes that one id decodes to */
    /* A tokenizer_config.json with which transformers 4 and 5 give these ids. The tokenizer owns it. */
    const char *config;
    bool splits_as_qwen2; /* it pre-tokenizes as transformers 5 forces any qwen2 model to */
} olk_tokenizer_info;
#define OLK_TOKENIZER_INFO_INIT OLK_INIT(olk_tokenizer_info)

/* Fills a struct that was set with its initialiser. */
OLK_API olk_status olk_tokenizer_describe(const olk_tokenizer *tokenizer, olk_tokenizer_info *info);

/* The id of a token as `tokenizer.json` spells it, such as "<|im_end|>"; -1 if there is none. */
OLK_API int32_t olk_tokenizer_find(const olk_tokenizer *tokenizer, const char *token);

/* A growing array. It starts as {0}, setting `count` lower keeps its memory, and olk_ids_free empties it. */
typedef struct olk_ids {
    int32_t *data;         /* which the array owns */
    int64_t count;         /* in use */
    int64_t capacity;      /* allocated */
    int64_t dropped_bytes; /* so far, of text that the vocabulary has no token for, not even an unknown one */
} olk_ids;

/* Add `count` ids to the end; and free the memory, leaving {0}. NULL may be freed. */
OLK_API olk_status olk_ids_append(olk_ids *ids, const int32_t *more, int64_t count, olk_error *error);
OLK_API void olk_ids_free(olk_ids *ids);

/* An encoder holds one thread's working memory and its cache of words. It reports to `progress` every
 * megabyte or so, over all its calls. Returns an encoder that the caller destroys before closing the
 * tokenizer, or NULL, which may be destroyed. */
OLK_API olk_encoder *olk_encoder_create(const olk_tokenizer *tokenizer, olk_progress progress,
                                        olk_error *error);
OLK_API void olk_encoder_destroy(olk_encoder *encoder);

/* The `flags` of olk_encode. */
enum {
    OLK_ENCODE_ADD_BEFORE = 1, /* what the post-processor puts before a text, such as BOS */
    OLK_ENCODE_ADD_AFTER = 2,  /* and after it */
    OLK_ENCODE_ADD_SPECIAL = 3 /* both, as transformers' add_special_tokens=True */
};

/* Appends the ids of `size` bytes of text. Special tokens that the text spells out become their ids, whatever
 * the flags. Text that is not UTF-8 is an OLK_ERROR_PARSE that gives the offset. An error appends nothing. */
OLK_API olk_status olk_encode(olk_encoder *encoder, const char *text, int64_t size, unsigned flags,
                              olk_ids *ids, olk_error *error);

/* Appends the ids of one part of a text, so that ranks and threads can share the work. `text` and `size` are
 * the whole text, and `begin` and `end` are any offsets in it. Each offset is moved forward to the next place
 * where splitting changes no id. Parts that cover the text therefore give, in order, exactly what olk_encode
 * gives, and some may be empty. An empty text has one part. Little is read outside the part, and errors give
 * offsets in the whole text. */
OLK_API olk_status olk_encode_part(olk_encoder *encoder, const char *text, int64_t size, int64_t begin,
                                   int64_t end, unsigned flags, olk_ids *ids, olk_error *error);

/* The `flags` of olk_decode. */
enum {
    OLK_DECODE_SKIP_SPECIAL = 1, /* special tokens give no text */
    OLK_DECODE_CONTINUES = 2     /* these ids follow others, so a space at their start is kept */
};

/* Writes the bytes of `count` ids as snprintf would: returns how many there are, and stores those that fit in
 * `capacity` with a NUL after them. An id with no token gives nothing. A character may span tokens, so the
 * bytes need not be UTF-8. To stream, decode an id at a time, all but the first with OLK_DECODE_CONTINUES. */
OLK_API int64_t olk_decode(const olk_tokenizer *tokenizer, const int32_t *ids, int64_t count, unsigned flags,
                           char *bytes, int64_t capacity);

#endif
