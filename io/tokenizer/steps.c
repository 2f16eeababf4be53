/* Turns normalizers and pre-tokenizers into steps, and applies those that rewrite. */
#include <string.h>
#include <xxhash.h>

#include "io/tokenizer/tokenizer.h"
#include "io/tokenizer/unicode.h"

enum {
    MAX_GROWTH = 64 /* how many times longer the steps together may make a text */
};

static const olk_phrase space = {" ", 1};

static bool add_step(olk_json_reader *reader, olk_tokenizer *tokenizer, olk_step step) {
    if (tokenizer->step_count == OLK_MAX_STEPS)
        return OLK_REFUSE(reader,
                          "its normalizers and pre-tokenizers come to over %d steps, which is the limit",
                          OLK_MAX_STEPS);
    tokenizer->steps[tokenizer->step_count++] = step;
    return olk_reader_ok(reader);
}

static bool add_regex(olk_json_reader *reader, olk_tokenizer *tokenizer, olk_step step, const char *source) {
    step.kind = OLK_STEP_REGEX;
    step.regex_hash = XXH3_64bits(source, strlen(source));
    step.is_qwens = olk_pattern_is_qwens(source);
    step.splits_words = olk_pattern_splits_words(source);
    if (!add_step(reader, tokenizer, step))
        return false;
    olk_step *added = &tokenizer->steps[tokenizer->step_count - 1];
    added->regex = olk_pattern_compile(reader, source);
    return added->regex != NULL;
}

static bool read_normalizer(olk_json_reader *reader, const json_t *node, const char *type, void *tokenizer) {
    olk_step step = {.kind = OLK_STEP_NFC};
    if (strcmp(type, "Prepend") == 0) {
        step.kind = OLK_STEP_PREPEND;
        step.inserted = olk_read_phrase(reader, node, "prepend");
    } else if (strcmp(type, "Replace") == 0) {
        step.kind = OLK_STEP_REPLACE;
        step.sought = olk_read_literal(reader, node);
        step.inserted = olk_read_phrase(reader, node, "content");
    } else if (strcmp(type, "NFC") != 0) {
        return OLK_REFUSE(
            reader, "the normalizer %.100s is not supported, only NFC, Prepend, Replace and Sequence", type);
    }
    return add_step(reader, tokenizer, step);
}

static olk_split_behavior read_behavior(olk_json_reader *reader, const json_t *node, const char *otherwise) {
    static const char *const names[] = {"Isolated",           "Removed",        "Contiguous",
                                        "MergedWithPrevious", "MergedWithNext", NULL};
    return olk_read_choice(reader, node, "behavior", otherwise, names);
}

static bool read_split(olk_json_reader *reader, const json_t *node, olk_tokenizer *tokenizer) {
    olk_step step = {.kind = OLK_STEP_LITERAL, .behavior = read_behavior(reader, node, NULL)};
    step.invert = olk_read_flag(reader, node, "invert", false);
    const json_t *pattern = json_object_get(node, "pattern");
    if (json_object_get(pattern, "Regex"))
        return add_regex(reader, tokenizer, step, olk_read_string(reader, pattern, "Regex", NULL));
    step.sought = olk_read_literal(reader, node);
    return add_step(reader, tokenizer, step);
}

static bool read_byte_level(olk_json_reader *reader, const json_t *node, olk_tokenizer *tokenizer) {
    tokenizer->spells_bytes = true;
    olk_step prefix = {.kind = OLK_STEP_PREPEND, .inserted = space, .unless_present = true};
    if (olk_read_flag(reader, node, "add_prefix_space", true) && !add_step(reader, tokenizer, prefix))
        return false;
    if (olk_read_flag(reader, node, "use_regex", true) &&
        !add_regex(reader, tokenizer, (olk_step){0}, olk_gpt2_pattern))
        return false;
    return add_step(reader, tokenizer, (olk_step){.kind = OLK_STEP_SPELL_BYTES});
}

/* `tokenizers` finds the first piece by tracing its characters back to the text's first. Unless the steps so
 * far drop that character, or split what they made of it, that is simply the piece at the front. */
static bool front_piece_is_first(const olk_tokenizer *tokenizer) {
    bool rewritten = false;
    for (const olk_step *step = tokenizer->steps; step < tokenizer->steps + tokenizer->step_count; step++) {
        bool drops = step->kind == OLK_STEP_REPLACE &&
                     (step->inserted.size == 0 || !olk_utf8_is_one_character(olk_phrase_span(&step->sought)));
        if (drops || (rewritten && step->kind > OLK_STEP_ADDED))
            return false;
        if (step->kind < OLK_STEP_ADDED)
            rewritten = true;
    }
    return true;
}

static bool read_metaspace(olk_json_reader *reader, const json_t *node, olk_tokenizer *tokenizer) {
    olk_phrase marker = olk_read_character(reader, node, "replacement");
    olk_prepend_scheme scheme = olk_read_prepend_scheme(reader, node);
    if (scheme == OLK_PREPEND_FIRST && !front_piece_is_first(tokenizer))
        return OLK_REFUSE(reader, "Metaspace with the prepend_scheme \"first\" is not supported after stages "
                                  "that move the start of the text");
    olk_step replace = {.kind = OLK_STEP_REPLACE, .sought = space, .inserted = marker};
    olk_step prefix = {.kind = OLK_STEP_PREPEND,
                       .inserted = marker,
                       .unless_present = true,
                       .only_first = scheme == OLK_PREPEND_FIRST};
    olk_step split = {.kind = OLK_STEP_LITERAL, .sought = marker, .behavior = OLK_SPLIT_MERGED_WITH_NEXT};
    if (!add_step(reader, tokenizer, replace))
        return false;
    if (scheme != OLK_PREPEND_NEVER && !add_step(reader, tokenizer, prefix))
        return false;
    if (olk_read_flag(reader, node, "split", true))
        return add_step(reader, tokenizer, split);
    return true;
}

static bool read_pre_tokenizer(olk_json_reader *reader, const json_t *node, const char *type,
                               void *tokenizer) {
    if (strcmp(type, "ByteLevel") == 0)
        return read_byte_level(reader, node, tokenizer);
    if (strcmp(type, "Split") == 0)
        return read_split(reader, node, tokenizer);
    if (strcmp(type, "Metaspace") == 0)
        return read_metaspace(reader, node, tokenizer);
    if (strcmp(type, "Punctuation") == 0)
        return add_step(
            reader, tokenizer,
            (olk_step){.kind = OLK_STEP_PUNCTUATION, .behavior = read_behavior(reader, node, "Isolated")});
    if (strcmp(type, "Digits") == 0) {
        bool individual = olk_read_flag(reader, node, "individual_digits", false);
        return add_step(reader, tokenizer,
                        (olk_step){.kind = OLK_STEP_DIGITS,
                                   .behavior = individual ? OLK_SPLIT_ISOLATED : OLK_SPLIT_CONTIGUOUS});
    }
    return OLK_REFUSE(reader,
                      "the pre-tokenizer %.100s is not supported, only ByteLevel, Split, Metaspace, "
                      "Punctuation, Digits and Sequence",
                      type);
}

static bool check_growth(olk_json_reader *reader, const olk_tokenizer *tokenizer) {
    double growth = 1;
    bool split = false;
    for (const olk_step *step = tokenizer->steps; step < tokenizer->steps + tokenizer->step_count; step++) {
        if (step->kind == OLK_STEP_REPLACE && step->inserted.size > step->sought.size)
            growth *= (double)step->inserted.size / step->sought.size;
        else if (step->kind == OLK_STEP_SPELL_BYTES)
            growth *= 2;
        else if (step->kind == OLK_STEP_PREPEND && split)
            growth *= 1.0 + step->inserted.size;
        if (step->kind > OLK_STEP_ADDED)
            split = true;
    }
    if (growth > MAX_GROWTH)
        return OLK_REFUSE(reader, "its stages could make a text %.3g times longer, and the limit is %d",
                          growth, MAX_GROWTH);
    return true;
}

bool olk_steps_read(olk_json_reader *reader, const json_t *root, olk_tokenizer *tokenizer) {
    const json_t *normalizer = json_object_get(root, "normalizer");
    const json_t *pre_tokenizer = json_object_get(root, "pre_tokenizer");
    if (!add_step(reader, tokenizer, (olk_step){.kind = OLK_STEP_ADDED, .added = &tokenizer->raw_added}))
        return false;
    if (!olk_read_stages(reader, normalizer, "normalizers", read_normalizer, tokenizer))
        return false;
    if (!add_step(reader, tokenizer,
                  (olk_step){.kind = OLK_STEP_ADDED, .added = &tokenizer->normalized_added}))
        return false;
    if (!olk_read_stages(reader, pre_tokenizer, "pretokenizers", read_pre_tokenizer, tokenizer))
        return false;
    return check_growth(reader, tokenizer);
}

bool olk_steps_prepend(const olk_tokenizer *tokenizer) {
    for (int i = 0; i < tokenizer->step_count; i++)
        if (tokenizer->steps[i].kind == OLK_STEP_PREPEND)
            return true;
    return false;
}

bool olk_steps_are_qwen2s(const olk_tokenizer *tokenizer) {
    const olk_step *steps = tokenizer->steps; /* The first and third find added tokens. */
    return tokenizer->step_count == 5 && steps[1].kind == OLK_STEP_NFC && steps[3].is_qwens &&
           steps[4].kind == OLK_STEP_SPELL_BYTES;
}

bool olk_step_rewrite(const olk_tokenizer *tokenizer, int index, olk_piece *piece, olk_buffer *buffer) {
    const olk_step *step = &tokenizer->steps[index];
    olk_text_span span = piece->span, inserted = olk_phrase_span(&step->inserted);
    if (span.size == 0)
        return true;
    buffer->size = 0;
    bool ok;
    if (step->kind == OLK_STEP_SPELL_BYTES) {
        ok = olk_buffer_append_as_characters(buffer, span);
    } else if (step->kind == OLK_STEP_NFC) {
        ok = olk_buffer_append_nfc(buffer, span);
    } else if (step->kind == OLK_STEP_REPLACE) {
        ok = olk_buffer_append_replacing(buffer, span, olk_phrase_span(&step->sought), inserted);
    } else {
        if (index < piece->joined_steps || (step->only_first && !piece->starts_text) ||
            (step->unless_present && olk_span_starts_with(span, inserted)))
            return true;
        ok = olk_buffer_append(buffer, inserted.text, inserted.size) &&
             olk_buffer_append(buffer, span.text, span.size);
    }
    piece->span = (olk_text_span){buffer->data, buffer->size};
    return ok;
}
