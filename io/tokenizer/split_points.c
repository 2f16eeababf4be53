/* Where a text can be cut without changing its ids. The two characters around a place are followed through
 * the steps, until one of those is sure to split there or might act across it. */
#include <utf8proc.h>

#include "io/tokenizer/tokenizer.h"
#include "io/tokenizer/unicode.h"

typedef enum verdict {
    UNSAFE,
    SPLITS, /* the step splits here, and treats each side as it would alone */
    PASSES  /* it treats each side as it would alone, but leaves them joined */
} verdict;

typedef struct neighbours {
    int32_t before, after;
} neighbours;

/* For a step that matches single characters. */
static verdict judge_matches(const olk_step *step, bool before, bool after) {
    if (step->invert)
        return UNSAFE;
    if (!before && !after)
        return PASSES;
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

static verdict judge_sought(const olk_step *step, neighbours *place) {
    olk_span sought = olk_phrase_span(&step->sought), inserted = olk_phrase_span(&step->inserted);
    if (!olk_utf8_is_one_character(sought))
        return UNSAFE;
    bool before = place->before == olk_utf8_first(sought), after = place->after == olk_utf8_first(sought);
    if (step->kind == OLK_STEP_LITERAL)
        return judge_matches(step, before, after);
    if (inserted.size == 0)
        return before || after ? UNSAFE : PASSES;
    if (before)
        place->before = olk_utf8_last(inserted);
    if (after)
        place->after = olk_utf8_first(inserted);
    return PASSES;
}

static verdict judge_added(const olk_pair_set *touched, neighbours place) {
    bool is_touched = olk_pair_set_has(touched, place.before, place.after) ||
                      olk_pair_set_has(touched, place.before, OLK_ANY_CHARACTER) ||
                      olk_pair_set_has(touched, OLK_ANY_CHARACTER, place.after);
    /* A token may also strip white space from both sides of the place. */
    return is_touched || olk_is_space(place.before) ? UNSAFE : PASSES;
}

static neighbours as_bytes(neighbours place) {
    uint8_t before[4], after[4];
    utf8proc_ssize_t size = utf8proc_encode_char(place.before, before);
    utf8proc_encode_char(place.after, after);
    return (neighbours){olk_byte_to_character(before[size - 1]), olk_byte_to_character(after[0])};
}

/* Only places before these are tried. No mark combines with any of them. */
static bool is_candidate(int32_t code) {
    enum {
        IDEOGRAPHIC_COMMA = 0x3001,
        IDEOGRAPHIC_FULL_STOP = 0x3002,
        FULLWIDTH_COMMA = 0xFF0C
    };
    return code == ' ' || code == '\n' || code == '\r' || code == '\t' || code == ',' || code == '.' ||
           code == IDEOGRAPHIC_COMMA || code == IDEOGRAPHIC_FULL_STOP || code == FULLWIDTH_COMMA;
}

static verdict judge(const olk_step *step, neighbours *place) {
    switch (step->kind) {
    case OLK_STEP_NFC:
        return olk_nfc_keeps(place->before) && is_candidate(place->after) ? PASSES : UNSAFE;
    case OLK_STEP_PREPEND:
        return PASSES;
    case OLK_STEP_SPELL_BYTES:
        *place = as_bytes(*place);
        return PASSES;
    case OLK_STEP_ADDED:
        return judge_added(&step->added->touched, *place);
    case OLK_STEP_REGEX: {
        bool keeps_matches =
            step->behavior == OLK_SPLIT_ISOLATED || (step->behavior == OLK_SPLIT_REMOVED && step->invert);
        return step->splits_words && keeps_matches && olk_ends_word(place->before, place->after) ? SPLITS
                                                                                                 : UNSAFE;
    }
    case OLK_STEP_DIGITS:
        return judge_matches(step, olk_is_numeric(place->before), olk_is_numeric(place->after));
    case OLK_STEP_PUNCTUATION:
        return judge_matches(step, olk_is_punctuation(place->before), olk_is_punctuation(place->after));
    default:
        return judge_sought(step, place);
    }
}

static bool find_neighbours(olk_span text, size_t offset, neighbours *place) {
    const uint8_t *bytes = (const uint8_t *)text.text;
    place->after = bytes[offset];
    if (place->after >= 0x80)
        utf8proc_iterate(bytes + offset, text.size - offset, &place->after);
    if (!is_candidate(place->after))
        return false;
    size_t size = 1;
    while (size < 4 && size < offset && olk_utf8_is_continuation(text.text[offset - size]))
        size++;
    return utf8proc_iterate(bytes + offset - size, size, &place->before) == (utf8proc_ssize_t)size;
}

bool olk_can_cut(const olk_tokenizer *tokenizer, olk_span text, size_t offset, int *joined_steps) {
    neighbours place;
    *joined_steps = 0;
    if (offset == 0 || offset == text.size)
        return true;
    if (!find_neighbours(text, offset, &place))
        return false;
    while (*joined_steps < tokenizer->step_count) {
        verdict result = judge(&tokenizer->steps[(*joined_steps)++], &place);
        if (result != PASSES)
            return result == SPLITS;
    }
    return !tokenizer->vocabulary.ignore_merges &&
           olk_vocabulary_separates(&tokenizer->vocabulary, place.before, place.after);
}
