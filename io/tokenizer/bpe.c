/* Byte-pair encoding (BPE) of one word. Merges are applied in order of rank, and from left to right within a
 * rank. */
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "io/tokenizer/encoder.h"

enum {
    MAX_WORD = 1 << 30, /* bytes */
    LONG_WORD = 64,     /* A longer word is first divided wherever no merge could cross. */
    MAX_CACHED_WORD = 256,
    CACHE_SLOTS = 1 << 17,
    CACHE_RECORDS = 1 << 20,
    QUEUE_BRANCHES = 4
};

typedef struct symbol {
    int32_t id; /* -1 once it is merged into the one before */
    int32_t previous, next;
} symbol;

/* The merges that may still be made, as a heap of (rank, position). */
typedef struct merge_queue {
    uint64_t *entries;
    size_t count;
} merge_queue;

static void queue_push(merge_queue *queue, uint64_t entry) {
    size_t i = queue->count++;
    for (; i > 0 && queue->entries[(i - 1) / QUEUE_BRANCHES] > entry; i = (i - 1) / QUEUE_BRANCHES)
        queue->entries[i] = queue->entries[(i - 1) / QUEUE_BRANCHES];
    queue->entries[i] = entry;
}

static uint64_t queue_pop(merge_queue *queue) {
    uint64_t *entries = queue->entries, top = entries[0], last = entries[--queue->count];
    size_t i = 0;
    for (size_t first = 1; first < queue->count; first = i * QUEUE_BRANCHES + 1) {
        size_t smallest = first;
        for (size_t child = first + 1; child < first + QUEUE_BRANCHES && child < queue->count; child++)
            smallest = entries[child] < entries[smallest] ? child : smallest;
        if (entries[smallest] >= last)
            break;
        entries[i] = entries[smallest];
        i = smallest;
    }
    entries[i] = last;
    return top;
}

static int32_t rank_at(const olk_vocabulary *vocabulary, const symbol *symbols, int32_t position) {
    if (position < 0 || symbols[position].id < 0 || symbols[position].next < 0)
        return -1;
    return olk_vocabulary_rank(vocabulary, symbols[position].id, symbols[symbols[position].next].id);
}

static void queue_merge(const olk_vocabulary *vocabulary, const symbol *symbols, int32_t position,
                        merge_queue *queue) {
    int32_t rank = rank_at(vocabulary, symbols, position);
    if (rank >= 0)
        queue_push(queue, (uint64_t)rank << 32 | (uint32_t)position);
}

/* Merges `count` ids in place, and updates the count. */
static bool merge_all(olk_encoder *encoder, int32_t *ids, int32_t *count) {
    const olk_vocabulary *vocabulary = &encoder->tokenizer->vocabulary;
    if (*count < 2)
        return true;
    /* Each merge takes one entry from the queue and adds at most two. */
    if (!olk_buffer_reserve(&encoder->symbols, *count * sizeof(symbol)) ||
        !olk_buffer_reserve(&encoder->queue, 2 * sizeof(uint64_t) * *count))
        return false;
    symbol *symbols = (symbol *)encoder->symbols.data;
    merge_queue queue = {.entries = (uint64_t *)encoder->queue.data};
    for (int32_t i = 0; i < *count; i++)
        symbols[i] = (symbol){ids[i], i - 1, i + 1 < *count ? i + 1 : -1};
    for (int32_t i = 0; i < *count; i++)
        queue_merge(vocabulary, symbols, i, &queue);

    while (queue.count > 0) {
        uint64_t entry = queue_pop(&queue);
        olk_encoder_count_work(encoder, 1);
        int32_t position = (int32_t)(entry & INT32_MAX), merged = vocabulary->merged[entry >> 32];
        int32_t rank = rank_at(vocabulary, symbols, position);
        if (rank < 0 || vocabulary->merged[rank] != merged)
            continue;
        symbol *left = &symbols[position], *right = &symbols[left->next];
        *left = (symbol){merged, left->previous, right->next};
        right->id = -1;
        if (left->next >= 0)
            symbols[left->next].previous = position;
        queue_merge(vocabulary, symbols, left->previous, &queue);
        queue_merge(vocabulary, symbols, position, &queue);
    }
    *count = 0;
    for (int32_t i = 0; i >= 0; i = symbols[i].next)
        ids[(*count)++] = symbols[i].id;
    return true;
}

static bool has_byte_tokens(const olk_vocabulary *vocabulary, const char *text, size_t size) {
    while (size > 0 && vocabulary->byte_ids[(uint8_t)text[size - 1]] >= 0)
        size--;
    return size == 0;
}

/* Writes the ids that merging starts from, and returns how many. A character that has no token falls back to
 * byte tokens, or else to the unknown token. */
static int32_t initial_symbols(olk_encoder *encoder, olk_text_span word, int32_t *ids) {
    const olk_vocabulary *vocabulary = &encoder->tokenizer->vocabulary;
    int32_t count = 0;
    bool owes_unknown = false; /* As in `tokenizers`, byte tokens come before a pending unknown token. */
    for (size_t next = 0; next < word.size;) {
        size_t start = next;
        int32_t id = olk_vocabulary_find_character(vocabulary, olk_utf8_next(word.text, &next));
        if (id < 0 && has_byte_tokens(vocabulary, word.text + start, next - start)) {
            while (start < next)
                ids[count++] = vocabulary->byte_ids[(uint8_t)word.text[start++]];
        } else if (id < 0 && vocabulary->unknown < 0) {
            encoder->ids->dropped_bytes += encoder->tokenizer->spells_bytes ? 1 : next - start;
        } else {
            if (owes_unknown && (id >= 0 || !vocabulary->fuse_unknown))
                ids[count++] = vocabulary->unknown;
            if (id >= 0)
                ids[count++] = id;
            owes_unknown = id < 0;
        }
    }
    if (owes_unknown)
        ids[count++] = vocabulary->unknown;
    return count;
}

static bool encode_uncached(olk_encoder *encoder, olk_text_span word) {
    olk_ids *ids = encoder->ids;
    int32_t count = initial_symbols(encoder, word, ids->data + ids->count);
    if (!merge_all(encoder, ids->data + ids->count, &count))
        return false;
    ids->count += count;
    return true;
}

/* A slot points to a record, which holds the word's ids and then its bytes. */
typedef struct olk_cache_slot {
    uint32_t record;
    uint16_t size, count; /* `size` is 0 in an empty slot */
} cache_slot;

bool olk_word_cache_create(olk_word_cache *cache) {
    cache->slots = calloc(CACHE_SLOTS, sizeof *cache->slots);
    cache->records = malloc(CACHE_RECORDS * sizeof *cache->records);
    return cache->slots && cache->records;
}

void olk_word_cache_free(olk_word_cache *cache) {
    free(cache->slots);
    free(cache->records);
}

/* The word's slot, or an empty one where it can be put. */
static cache_slot *find_slot(olk_word_cache *cache, olk_text_span word) {
    if (cache->words == CACHE_SLOTS / 2 || cache->used > CACHE_RECORDS - 2 * MAX_CACHED_WORD) {
        memset(cache->slots, 0, CACHE_SLOTS * sizeof *cache->slots);
        cache->words = 0;
        cache->used = 0;
    }
    for (size_t i = XXH3_64bits(word.text, word.size);; i++) {
        cache_slot *slot = &cache->slots[i % CACHE_SLOTS];
        if (slot->size == 0 || (slot->size == word.size && memcmp(cache->records + slot->record + slot->count,
                                                                  word.text, word.size) == 0))
            return slot;
    }
}

static void remember(olk_word_cache *cache, cache_slot *slot, olk_text_span word, const int32_t *ids,
                     size_t count) {
    *slot = (cache_slot){.record = cache->used, .size = word.size, .count = count};
    int32_t *record = cache->records + cache->used;
    memcpy(record, ids, count * sizeof *ids);
    memcpy(record + count, word.text, word.size);
    cache->used += count + olk_divide_up(word.size, sizeof *ids);
    cache->words++;
}

static bool encode_cached(olk_encoder *encoder, olk_text_span word) {
    if (word.size > MAX_WORD) {
        olk_error_set(&encoder->error, OLK_ERROR_UNSUPPORTED,
                      "the text has a word of %zu bytes, and the limit is 1 GiB", word.size);
        return false;
    }
    olk_ids *ids = encoder->ids;
    olk_encoder_count_work(encoder, word.size);
    if (!olk_ids_reserve(ids, word.size))
        return false;
    if (word.size > MAX_CACHED_WORD)
        return encode_uncached(encoder, word);

    cache_slot *slot = find_slot(&encoder->cache, word);
    if (slot->size > 0) {
        for (int i = 0; i < slot->count; i++)
            ids->data[ids->count++] = encoder->cache.records[slot->record + i];
        return true;
    }
    olk_ids before = *ids;
    if (!encode_uncached(encoder, word))
        return false;
    if (ids->dropped_bytes == before.dropped_bytes)
        remember(&encoder->cache, slot, word, ids->data + before.count, ids->count - before.count);
    return true;
}

bool olk_encode_word(olk_encoder *encoder, olk_text_span word) {
    const olk_vocabulary *vocabulary = &encoder->tokenizer->vocabulary;
    if (word.size == 0)
        return true;
    int32_t word_id = vocabulary->ignore_merges ? olk_vocabulary_find(vocabulary, word) : -1;
    if (word_id >= 0) {
        olk_encoder_count_work(encoder, word.size);
        return olk_ids_append(encoder->ids, &word_id, 1, NULL) == OLK_OK;
    }
    if (word.size <= LONG_WORD)
        return encode_cached(encoder, word);

    /* Without a pre-tokenizer, a whole text arrives as one word. Dividing it gives short words that the cache
     * can hold. */
    size_t done = 0, next = 0;
    for (int32_t before = olk_utf8_next(word.text, &next), after; next < word.size; before = after) {
        size_t start = next;
        after = olk_utf8_next(word.text, &next);
        if (!olk_vocabulary_separates(vocabulary, before, after))
            continue;
        if (!encode_cached(encoder, (olk_text_span){word.text + done, start - done}))
            return false;
        done = start;
    }
    return encode_cached(encoder, (olk_text_span){word.text + done, word.size - done});
}
