/* One thread's state while it encodes. A function that returns false with no error in the encoder ran out of
 * memory. */
#ifndef OLK_IO_TOKENIZER_ENCODER_H
#define OLK_IO_TOKENIZER_ENCODER_H

#include "io/tokenizer/tokenizer.h"
#include "runtime/core/progress.h"

/* The ids of recently merged words. The cache is emptied whenever it fills. */
typedef struct olk_word_cache {
    struct olk_cache_slot *slots;
    int32_t *records;
    uint32_t words, used;
} olk_word_cache;

struct olk_encoder {
    const olk_tokenizer *tokenizer;
    olk_ids *ids; /* the output of the current call */
    olk_error error;

    olk_progress progress;
    size_t unreported_work;

    olk_buffer step_texts[OLK_MAX_STEPS];
    pcre2_match_data *match;
    pcre2_match_context *match_limits;

    olk_buffer symbols, queue;
    olk_word_cache cache;
};

/* Reports progress after about every MiB of text, or the same amount of other work. */
static inline void olk_encoder_count_work(olk_encoder *encoder, size_t work) {
    encoder->unreported_work += work;
    if (encoder->unreported_work >= 1 << 20) {
        encoder->unreported_work = 0;
        olk_progress_report(encoder->progress);
    }
}

bool olk_ids_reserve(olk_ids *ids, int64_t more);

/* Takes a piece through the steps from `index` on, and appends its ids. */
bool olk_encode_piece(olk_encoder *encoder, int index, olk_piece piece);

bool olk_word_cache_create(olk_word_cache *cache);
void olk_word_cache_free(olk_word_cache *cache);
/* Applies BPE to one word, and appends its ids. */
bool olk_encode_word(olk_encoder *encoder, olk_text_span word);

#endif
