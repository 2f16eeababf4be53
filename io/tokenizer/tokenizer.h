/* A loaded tokenizer. The added tokens, normalizers and pre-tokenizers of its file become one list of simple
 * steps. Each step rewrites a piece of text or splits it, and what comes out of the last is a word for BPE.
 *
 * While loading, a function that returns false with no error in its reader ran out of memory. */
#ifndef OLK_IO_TOKENIZER_TOKENIZER_H
#define OLK_IO_TOKENIZER_TOKENIZER_H

#include "io/tokenizer/pattern.h"
#include "io/tokenizer/vocabulary.h"
#include "oarlock/tokenizer.h"

enum {
    OLK_MAX_STEPS = 32,
    OLK_MAX_TEMPLATE_IDS = 16
};

typedef struct olk_added_token {
    char *content;
    olk_buffer pattern; /* the text to search for: the content, normalized if the token is */
    int32_t id;
    bool single_word, lstrip, rstrip, normalized, special;
} olk_added_token;

/* The added tokens that one step looks for. */
typedef struct olk_added_set {
    const olk_added_token **tokens; /* in the order of their patterns */
    int32_t count;
    bool first_bytes[256];
    olk_pair_set touched; /* adjacent characters that a token could contain, end between, or depend on */
} olk_added_set;

typedef enum olk_step_kind {
    OLK_STEP_NFC,
    OLK_STEP_PREPEND,
    OLK_STEP_REPLACE,
    OLK_STEP_SPELL_BYTES,
    /* The steps above rewrite text, and those below split it. */
    OLK_STEP_ADDED,
    OLK_STEP_REGEX,
    OLK_STEP_LITERAL,
    OLK_STEP_DIGITS,
    OLK_STEP_PUNCTUATION
} olk_step_kind;

typedef enum olk_split_behavior {
    OLK_SPLIT_ISOLATED,
    OLK_SPLIT_REMOVED,
    OLK_SPLIT_CONTIGUOUS,
    OLK_SPLIT_MERGED_WITH_PREVIOUS,
    OLK_SPLIT_MERGED_WITH_NEXT
} olk_split_behavior;

typedef struct olk_step {
    olk_step_kind kind;
    olk_phrase sought, inserted;
    bool unless_present, only_first; /* for prepending */
    olk_split_behavior behavior;
    bool invert;
    pcre2_code *regex;
    uint64_t regex_hash;
    bool splits_words; /* see olk_pattern_splits_words */
    bool is_qwens;     /* The regex is Qwen2's. */
    const olk_added_set *added;
} olk_step;

typedef struct olk_piece {
    olk_text_span span;
    bool starts_text;
    /* For this many leading steps, it continues a piece that was divided at a split point. */
    int joined_steps;
} olk_piece;

typedef struct olk_template_ids {
    int32_t ids[OLK_MAX_TEMPLATE_IDS];
    int32_t count;
} olk_template_ids;

/* Where a token's decoded bytes are in `decoded_text`. Index 0 is its form at the start of a text, and index
 * 1 its form elsewhere. */
typedef struct olk_decoded_token {
    size_t offset[2];
    int32_t size[2];
    bool exists, special;
} olk_decoded_token;

struct olk_tokenizer {
    olk_tokenizer_info info;
    char *config; /* which `info` points to */
    olk_vocabulary vocabulary;

    olk_added_token *added;
    int32_t added_count;
    json_t *added_indexes;                     /* maps each token's content to its index in `added` */
    olk_added_set raw_added, normalized_added; /* searched for before and after the normalizers */

    olk_step steps[OLK_MAX_STEPS];
    int step_count;
    bool spells_bytes;

    olk_template_ids before, after;
    olk_decoded_token *decoded; /* by id */
    olk_buffer decoded_text;
};

/* Turns the normalizers and pre-tokenizers into steps. */
bool olk_steps_read(olk_json_reader *reader, const json_t *root, olk_tokenizer *tokenizer);
/* Whether a step puts something, such as a space, before a text. */
bool olk_steps_prepend(const olk_tokenizer *tokenizer);
bool olk_steps_are_qwen2s(const olk_tokenizer *tokenizer);
/* Applies a step that rewrites text. If the piece changes, it then points into `buffer`. */
bool olk_step_rewrite(const olk_tokenizer *tokenizer, int index, olk_piece *piece, olk_buffer *buffer);

/* Reads the added tokens, after the vocabulary and the steps. */
bool olk_added_read(olk_json_reader *reader, const json_t *list, olk_tokenizer *tokenizer);
void olk_added_free(olk_tokenizer *tokenizer);
const olk_added_token *olk_added_named(const olk_tokenizer *tokenizer, const char *content);
/* Finds the earliest token from `*offset` on, or the longest of several that start there, and moves `*offset`
 * to its start. Returns NULL if there is none. */
const olk_added_token *olk_added_search(const olk_added_set *set, olk_text_span span, size_t *offset);

/* Reads which tokens, such as BOS, go before and after a text. */
bool olk_post_processor_read(olk_json_reader *reader, const json_t *processor, olk_tokenizer *tokenizer);

/* Works out the bytes that each token decodes to. */
bool olk_decoder_read(olk_json_reader *reader, const json_t *decoder, olk_tokenizer *tokenizer);

/* Whether text, which need not be valid UTF-8, can be split at `offset` without changing its ids. If so, this
 * sets the `joined_steps` of the piece that follows. The start and the end are always split points. */
bool olk_is_split_point(const olk_tokenizer *tokenizer, olk_text_span text, size_t offset, int *joined_steps);

#endif
