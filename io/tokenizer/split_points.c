/* Finding where a text can be split without changing its ids, so that chunks of a file can be tokenized
 * separately. The two characters around an offset are followed through the steps, until a step is sure to
 * split there or might act across it. */
#include <utf8proc.h>

#include "io/tokenizer/tokenizer.h"
#include "io/tokenizer/unicode.h"

typedef enum verdict {
    UNSAFE,
    SPLITS,   /* The step splits here, and treats each side as it would alone. */
    UNDECIDED /* The step treats each side as it would alone, but leaves them joined. */
} verdict;

typedef struct neighbours {
    int32_t before, after;
} neighbours;

/* For a step that matches single characters. */
static verdict judge_matches(const olk_step *step, bool before, bool after) {
    if (step->invert)
        return UNSAFE;
    if (!before && !after)
        return UNDECIDED;
    switch (step->behavior) {
    case OLK_SPLIT_CONTIGUOUS:
        return before != after ? SPLITS : UNSAFE;
    case OLK_SPLIT_MERGED_WITH_PREVIOUS:
        return before ? SPLITS : UNSAFE;
    case OLK_SPLIT_MERGED_WITH_NEXT:
        return after ? SPLITS : UNSAFE;
    default:
        return SPLITS;
    }
}

static verdict judge_sought(const olk_step *step, neighbours *pair) {
    olk_text_span sought = olk_phrase_span(&step->sought), inserted = olk_phrase_span(&step->inserted);
    if (!olk_utf8_is_one_character(sought))
        return UNSAFE;
    bool before = pair->before == olk_utf8_first(sought), after = pair->after == olk_utf8_first(sought);
    if (step->kind == OLK_STEP_LITERAL)
        return judge_matches(step, before, after);
    if (inserted.size == 0)
        return before || after ? UNSAFE : UNDECIDED;
    if (before)
        pair->before = olk_utf8_last(inserted);
    if (after)
        pair->after = olk_utf8_first(inserted);
    return UNDECIDED;
}

static verdict judge_added(const olk_pair_set *touched, neighbours pair) {
    bool is_touched = olk_pair_set_has(touched, pair.before, pair.after) ||
                      olk_pair_set_has(touched, pair.before, OLK_ANY_CHARACTER) ||
                      olk_pair_set_has(touched, OLK_ANY_CHARACTER, pair.after);
    /* A token may also strip white space from both sides of the offset. */
    return is_touched || olk_is_space(pair.before) ? UNSAFE : UNDECIDED;
}

static neighbours as_bytes(neighbours pair) {
    uint8_t before[4], after[4];
    utf8proc_ssize_t size = utf8proc_encode_char(pair.before, before);
    utf8proc_encode_char(pair.after, after);
    return (neighbours){olk_byte_to_character(before[size - 1]), olk_byte_to_character(after[0])};
}

/* Only offsets before these characters are tried, since no combining mark joins any of them. */
static bool is_candidate(int32_t code) {
    enum {
        IDEOGRAPHIC_COMMA = 0x3001,
        IDEOGRAPHIC_FULL_STOP = 0x3002,
        FULLWIDTH_COMMA = 0xFF0C
    };
    return code == ' ' || code == '\n' || code == '\r' || code == '\t' || code == ',' || code == '.' ||
           code == IDEOGRAPHIC_COMMA || code == IDEOGRAPHIC_FULL_STOP || code == FULLWIDTH_COMMA;
}

static verdict judge(const olk_step *step, neighbours *pair) {
    switch (step->kind) {
    case OLK_STEP_NFC:
        return olk_nfc_keeps(pair->before) && is_candidate(pair->after) ? UNDECIDED : UNSAFE;
    case OLK_STEP_PREPEND:
        return UNDECIDED;
    case OLK_STEP_SPELL_BYTES:
        *pair = as_bytes(*pair);
        return UNDECIDED;
    case OLK_STEP_ADDED:
        return judge_added(&step->added->touched, *pair);
    case OLK_STEP_REGEX: {
        bool keeps_matches =
            step->behavior == OLK_SPLIT_ISOLATED || (step->behavior == OLK_SPLIT_REMOVED && step->invert);
        bool splits = step->splits_words && keeps_matches && olk_ends_word(pair->before, pair->after);
        return splits ? SPLITS : UNSAFE;
    }
    case OLK_STEP_DIGITS:
        return judge_matches(step, olk_is_numeric(pair->before), olk_is_numeric(pair->after));
    case OLK_STEP_PUNCTUATION:
        return judge_matches(step, olk_is_punctuation(pair->before), olk_is_punctuation(pair->after));
    default:
        return judge_sought(step, pair);
    }
}

static bool find_neighbours(olk_text_span text, size_t offset, neighbours *pair) {
    const uint8_t *bytes = (const uint8_t *)text.text;
    pair->after = bytes[offset];
    if (pair->after >= 0x80)
        utf8proc_iterate(bytes + offset, text.size - offset, &pair->after);
    if (!is_candidate(pair->after))
        return false;
    size_t size = 1;
    while (size < 4 && size < offset && olk_utf8_is_continuation(text.text[offset - size]))
        size++;
    return utf8proc_iterate(bytes + offset - size, size, &pair->before) == (utf8proc_ssize_t)size;
}

bool olk_is_split_point(const olk_tokenizer *tokenizer, olk_text_span text, size_t offset,
                        int *joined_steps) {
    neighbours pair;
    *joined_steps = 0;
    if (offset == 0 || offset == text.size)
        return true;
    if (!find_neighbours(text, offset, &pair))
        return false;
    while (*joined_steps < tokenizer->step_count) {
        verdict result = judge(&tokenizer->steps[*joined_steps], &pair);
        *joined_steps += 1;
        if (result != UNDECIDED)
            return result == SPLITS;
    }
    return !tokenizer->vocabulary.ignore_merges &&
           olk_vocabulary_separates(&tokenizer->vocabulary, pair.before, pair.after);
}
