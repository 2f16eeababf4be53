/* Normalizing and pre-tokenizing: taking text through the steps until it is words for BPE. Each piece goes on
 * to the next step as soon as it is complete, so no list of pieces is ever built. */
#include <string.h>

#include "io/tokenizer/encoder.h"
#include "io/tokenizer/unicode.h"

enum {
    BASE_MATCH_LIMIT = 10000000, /* PCRE2's default, and Oniguruma's */
    MATCH_LIMIT_PER_BYTE = 8
};

typedef struct range {
    size_t begin, end;
} range;

/* Passes a range of a piece to the step after this one. */
static bool pass_on(olk_encoder *encoder, int index, const olk_piece *piece, range part) {
    if (part.begin >= part.end)
        return true;
    bool at_front = part.begin == 0;
    olk_piece next = {.span = {piece->span.text + part.begin, part.end - part.begin},
                      .starts_text = at_front && piece->starts_text,
                      .joined_steps = at_front ? piece->joined_steps : 0};
    return olk_encode_piece(encoder, index + 1, next);
}

static bool stands_alone(olk_text_span span, range found) {
    return (found.begin == 0 || !olk_is_word(olk_utf8_previous(span.text, &found.begin))) &&
           (found.end == span.size || !olk_is_word(olk_utf8_next(span.text, &found.end)));
}

/* Widens a token's range over the white space that it strips. The text before `done` has been used already.
 */
static range strip_around(const olk_added_token *token, olk_text_span span, range found, size_t done) {
    for (size_t next = found.begin;
         token->lstrip && next > done && olk_is_space(olk_utf8_previous(span.text, &next));)
        found.begin = next;
    if (token->rstrip && found.end < done)
        found.end = done;
    for (size_t next = found.end;
         token->rstrip && next < span.size && olk_is_space(olk_utf8_next(span.text, &next));)
        found.end = next;
    return found;
}

static bool split_at_added(olk_encoder *encoder, int index, const olk_piece *piece) {
    const olk_added_set *set = encoder->tokenizer->steps[index].added;
    size_t done = 0, offset = 0;
    for (;;) {
        const olk_added_token *token = olk_added_search(set, piece->span, &offset);
        if (!token)
            break;
        range found = {offset, offset + token->pattern.size};
        offset = found.end;
        olk_encoder_count_work(encoder, token->pattern.size);
        if (token->single_word && !stands_alone(piece->span, found))
            continue;
        found = strip_around(token, piece->span, found, done);
        bool is_left_empty = token->lstrip && found.end <= done;
        if (!pass_on(encoder, index, piece, (range){done, found.begin}))
            return false;
        if (!is_left_empty && olk_ids_append(encoder->ids, &token->id, 1, NULL) != OLK_OK)
            return false;
        done = found.end;
    }
    return pass_on(encoder, index, piece, (range){done, piece->span.size});
}

/* Each of these sets `found` to the first match from `offset` on, and leaves it alone if there is none. */

static bool find_regex(olk_encoder *encoder, const olk_step *step, olk_text_span span, size_t offset,
                       range *found) {
    uint64_t limit = BASE_MATCH_LIMIT + MATCH_LIMIT_PER_BYTE * (uint64_t)span.size;
    pcre2_set_match_limit(encoder->match_limits, olk_min_size(limit, UINT32_MAX));
    int result = pcre2_match(step->regex, (PCRE2_SPTR)span.text, span.size, offset, PCRE2_NO_UTF_CHECK,
                             encoder->match, encoder->match_limits);
    if (result >= 0) {
        const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(encoder->match);
        *found = (range){ends[0], ends[1]};
    } else if (result != PCRE2_ERROR_NOMATCH) {
        char reason[128];
        pcre2_get_error_message(result, (PCRE2_UCHAR *)reason, sizeof reason);
        olk_error_set(&encoder->error, OLK_ERROR_UNSUPPORTED,
                      "the tokenizer's Regex is too much work on this text: %s", reason);
        return false;
    }
    return true;
}

static void find_literal(const olk_step *step, olk_text_span span, size_t offset, range *found) {
    const char *start = memmem(span.text + offset, span.size - offset, step->sought.text, step->sought.size);
    if (start)
        *found = (range){start - span.text, start - span.text + step->sought.size};
}

static void find_character(bool (*is_sought)(int32_t), olk_text_span span, size_t offset, range *found) {
    while (offset < span.size) {
        size_t start = offset;
        if (is_sought(olk_utf8_next(span.text, &offset))) {
            *found = (range){start, offset};
            return;
        }
    }
}

/* Gathers the matches and the gaps between them into pieces, as the step's behavior says. */
typedef struct splitter {
    olk_encoder *encoder;
    int index;
    const olk_piece *piece;
    range pending;
    bool after_match;
} splitter;

typedef enum range_kind {
    GAP,
    MATCH
} range_kind;

static bool gather(splitter *state, range next, range_kind kind) {
    if (next.begin == next.end)
        return true;
    const olk_step *step = &state->encoder->tokenizer->steps[state->index];
    bool is_match = step->invert ? kind == GAP : kind == MATCH;
    bool joins = (step->behavior == OLK_SPLIT_CONTIGUOUS && is_match == state->after_match) ||
                 (step->behavior == OLK_SPLIT_MERGED_WITH_PREVIOUS && is_match && !state->after_match) ||
                 (step->behavior == OLK_SPLIT_MERGED_WITH_NEXT && !is_match && state->after_match);
    state->after_match = is_match;
    if (!joins) {
        if (!pass_on(state->encoder, state->index, state->piece, state->pending))
            return false;
        state->pending.begin = step->behavior == OLK_SPLIT_REMOVED && is_match ? next.end : next.begin;
    }
    state->pending.end = next.end;
    return true;
}

static bool split_at_matches(olk_encoder *encoder, int index, const olk_piece *piece) {
    const olk_step *step = &encoder->tokenizer->steps[index];
    olk_text_span span = piece->span;
    if (step->kind == OLK_STEP_REGEX && !olk_put_stand_ins(&span, &encoder->step_texts[index]))
        return false;
    splitter state = {.encoder = encoder, .index = index, .piece = piece};
    for (size_t offset = 0; offset < span.size;) {
        range found = {span.size, span.size};
        if (step->kind == OLK_STEP_LITERAL)
            find_literal(step, span, offset, &found);
        else if (step->kind == OLK_STEP_DIGITS)
            find_character(olk_is_numeric, span, offset, &found);
        else if (step->kind == OLK_STEP_PUNCTUATION)
            find_character(olk_is_punctuation, span, offset, &found);
        else if (!find_regex(encoder, step, span, offset, &found))
            return false;
        if (!gather(&state, (range){offset, found.begin}, GAP) || !gather(&state, found, MATCH))
            return false;
        offset = found.end;
    }
    return pass_on(encoder, index, piece, state.pending);
}

bool olk_encode_piece(olk_encoder *encoder, int index, olk_piece piece) {
    const olk_tokenizer *tokenizer = encoder->tokenizer;
    for (; index < tokenizer->step_count; index++) {
        olk_step_kind kind = tokenizer->steps[index].kind;
        if (kind == OLK_STEP_ADDED)
            return split_at_added(encoder, index, &piece);
        if (kind > OLK_STEP_ADDED)
            return split_at_matches(encoder, index, &piece);
        if (!olk_step_rewrite(tokenizer, index, &piece, &encoder->step_texts[index]))
            return false;
    }
    return olk_encode_word(encoder, piece.span);
}
