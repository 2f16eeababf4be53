/* A BPE model's tokens and merges. */
#ifndef OLK_IO_TOKENIZER_VOCABULARY_H
#define OLK_IO_TOKENIZER_VOCABULARY_H

#include "io/tokenizer/json_reader.h"

enum {
    OLK_MAX_IDS = 1 << 21,
    OLK_MAX_TOKEN_BYTES = 4096,
    OLK_SMALL_CHARACTERS = 0x800
};

typedef struct olk_merge {
    int32_t left, right; /* `left` is -1 in an empty slot */
    int32_t rank;
} olk_merge;

typedef struct olk_vocabulary {
    int32_t count;        /* of tokens */
    int32_t id_end;       /* the highest id, plus one */
    olk_text_span *names; /* by id; `text` is NULL where there is no token */
    char *name_text;
    int32_t *name_slots; /* a hash table of ids, with -1 for none */
    int name_bits;

    olk_merge *merges; /* a hash table */
    int merge_bits;
    int32_t merge_count;
    int32_t *merged;    /* by rank: the token that results */
    olk_pair_set joins; /* the characters on either side of each merge */

    int32_t character_ids[OLK_SMALL_CHARACTERS];
    int32_t byte_ids[256]; /* all -1 without byte_fallback */
    int32_t unknown;       /* or -1 */
    bool fuse_unknown, ignore_merges;
} olk_vocabulary;

/* Fills a zeroed vocabulary, which must be freed even after a failure. */
bool olk_vocabulary_read(olk_json_reader *reader, const json_t *model, olk_vocabulary *vocabulary);
void olk_vocabulary_free(olk_vocabulary *vocabulary);

/* These return an id or a merge's rank, or -1 if there is none. */
int32_t olk_vocabulary_find(const olk_vocabulary *vocabulary, olk_text_span name);
int32_t olk_vocabulary_find_character(const olk_vocabulary *vocabulary, int32_t code);
int32_t olk_vocabulary_rank(const olk_vocabulary *vocabulary, int32_t left, int32_t right);

/* Whether the halves of a word on either side of these characters can be merged separately. */
static inline bool olk_vocabulary_separates(const olk_vocabulary *vocabulary, int32_t before, int32_t after) {
    return !olk_pair_set_has(&vocabulary->joins, before, after) &&
           olk_vocabulary_find_character(vocabulary, before) >= 0 &&
           olk_vocabulary_find_character(vocabulary, after) >= 0;
}

#endif
