#include "io/chat/formats.h"

#include <stdio.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define ASSISTANT_TEXT "You are a helpful assistant"
#define SMOLLM2_TEXT "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
#define QWEN_TEXT "You are Qwen, created by Alibaba Cloud. You are a helpful assistant."
#define LLAMA_3_1_DATE "26 Jul 2024"

/* Exported models are recognised by these templates, so their text must never change. */
#define IF_PROMPT(text) "{% if add_generation_prompt %}" text "{% endif %}"

#define CHATML_PROMPT "<|im_start|>assistant\n"
#define CHATML_JINJA                                                                                         \
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor "        \
    "%}" IF_PROMPT(CHATML_PROMPT)
#define CHATML_WITH_SYSTEM(text)                                                                             \
    &chatml, .default_system = (text),                                                                       \
             .jinja = "{% if messages[0].role != 'system' %}<|im_start|>system\n" text                       \
                      "<|im_end|>\n{% endif %}" CHATML_JINJA

#define THINKING_TURNS                                                                                       \
    "{% set last = namespace(question=messages | length) %}"                                                 \
    "{% for turn in messages %}"                                                                             \
    "{% if turn.role == 'user' and (turn.content[:15], turn.content[-16:])"                                  \
    " != ('<tool_response>', '</tool_response>') %}{% set last.question = loop.index %}{% endif %}"          \
    "{% endfor %}"                                                                                           \
    "{% for turn in messages %}"                                                                             \
    "{% set parts = turn.content.split('</think>') %}"                                                       \
    "{% set given = turn.reasoning_content is string %}"                                                     \
    "{% set inline = turn.role == 'assistant' and not given and parts | length > 1 %}"                       \
    "{% set words = parts[-1].lstrip('\\n') if inline else turn.content %}"                                  \
    "{% set thought = parts[0].split('<think>')[-1].strip('\\n') if inline"                                  \
    " else turn.reasoning_content if given else '' %}"                                                       \
    "<|im_start|>{{ turn.role }}\n"                                                                          \
    "{% if turn.role == 'assistant' and loop.index > last.question and (loop.last or thought) %}"            \
    "<think>\n{{ thought.strip('\\n') }}\n</think>\n\n{{ words.lstrip('\\n') }}"                             \
    "{% else %}{{ words }}{% endif %}<|im_end|>\n"                                                           \
    "{% endfor %}"

#define LLAMA_HEADER(role) "<|start_header_id|>" role "<|end_header_id|>\n\n"
#define LLAMA_BOS "{{ bos_token or '<|begin_of_text|>' }}"
#define LLAMA_TURNS(list)                                                                                    \
    "{% for turn in " list                                                                                   \
    " %}" LLAMA_HEADER("{{ turn.role }}") "{{ turn.content | trim }}<|eot_id|>{% endfor %}"
#define LLAMA_DATED_JINJA(date)                                                                              \
    "{% set given = 1 if messages[0].role == 'system' else 0 %}" LLAMA_BOS LLAMA_HEADER("system")            \
        OLK_DATED_PREAMBLE                                                                                   \
        "{{ date_string or " date " }}\n\n"                                                                  \
        "{{ messages[0].content | trim if given else '' }}<|eot_id|>" LLAMA_TURNS("messages[given:]")        \
            IF_PROMPT(LLAMA_HEADER("assistant"))

static const olk_chat_markers chatml = {
    .before_role = "<|im_start|>", .after_role = "\n", .end = "<|im_end|>", .after_end = "\n"};
static const olk_chat_markers llama = {.before_role = "<|start_header_id|>",
                                       .after_role = "<|end_header_id|>\n\n",
                                       .end = "<|eot_id|>",
                                       .after_end = "",
                                       .bos = "<|begin_of_text|>",
                                       .trims = true};

enum {
    CHATML,
    SMOLLM2,
    QWEN2,
    QWEN2_BASE,
    QWEN2_5,
    QWEN3,
    QWEN3_THINKING,
    LLAMA3,
    LLAMA3_EARLY,
    LLAMA3_1,
    LLAMA3_2,
    FORMAT_COUNT
};

static const char *const names[FORMAT_COUNT + 1] = {[CHATML] = "chatml",
                                                    [SMOLLM2] = "smollm2",
                                                    [QWEN2] = "qwen2",
                                                    [QWEN2_BASE] = "qwen2-base",
                                                    [QWEN2_5] = "qwen2.5",
                                                    [QWEN3] = "qwen3",
                                                    [QWEN3_THINKING] = "qwen3-thinking",
                                                    [LLAMA3] = "llama3",
                                                    [LLAMA3_EARLY] = "llama3-early",
                                                    [LLAMA3_1] = "llama3.1",
                                                    [LLAMA3_2] = "llama3.2"};

/* tests/io/check_chat.py prints the hash of a template, and compares its format with transformers. */
static const olk_chat_format formats[FORMAT_COUNT] = {
    [CHATML] = {&chatml, .jinja = CHATML_JINJA, .published = {0x8fb5d937b1e8f5d0 /* Qwen3 Instruct 2507 */}},
    [SMOLLM2] = {CHATML_WITH_SYSTEM(SMOLLM2_TEXT), .published = {0x99ab995e9629dacd}},
    [QWEN2] = {CHATML_WITH_SYSTEM(ASSISTANT_TEXT "."),
               .published = {0xd5d943bd0bd9082f, 0xc31e98db8c19d1d3 /* Qwen2.5's base models */}},
    [QWEN2_BASE] = {CHATML_WITH_SYSTEM(ASSISTANT_TEXT), .published = {0x20f20c2b5139eaee}},
    [QWEN2_5] = {CHATML_WITH_SYSTEM(QWEN_TEXT), .published = {0x2469c9508f79506e, 0xef2b96adf9b87224}},
    [QWEN3] = {&chatml, .thinks = true,
               .jinja = THINKING_TURNS IF_PROMPT(CHATML_PROMPT "{% if enable_thinking is false %}"
                                                               "<think>\n\n</think>\n\n{% endif %}"),
               .published = {0xc9e0155c80737cf2, 0x0283f874ff58d644, 0x0851ab9cd45ab48a}},
    [QWEN3_THINKING] = {&chatml, .thinks = true, .prompts_to_think = true,
                        .jinja = THINKING_TURNS IF_PROMPT(CHATML_PROMPT "<think>\n"),
                        .published = {0xbdee364f122d2352}},
    [LLAMA3] = {&llama, .jinja = LLAMA_BOS LLAMA_TURNS("messages") IF_PROMPT(LLAMA_HEADER("assistant")),
                .published = {0x9799ad6e2dea0594}},
    [LLAMA3_EARLY] = {&llama, .always_prompts = true,
                      .jinja = LLAMA_BOS LLAMA_TURNS("messages") "{% if true %}" LLAMA_HEADER(
                          "assistant") "{% endif %}",
                      .published = {0xb97891b7adc1beb8}},
    [LLAMA3_1] = {&llama, .default_system = "", .fixed_date = LLAMA_3_1_DATE,
                  .jinja = LLAMA_DATED_JINJA("'" LLAMA_3_1_DATE "'"), .published = {0x6ca7779b7730196a}},
    [LLAMA3_2] = {&llama, .default_system = "", .says_today = true,
                  .jinja = LLAMA_DATED_JINJA("strftime_now('%d %b %Y')"), .published = {0xc3d57e38f5ff0756}},
};

const char *const *olk_chat_formats(void) {
    return names;
}

const char *olk_chat_format_name(const olk_chat_format *format) {
    return names[format - formats];
}

const olk_chat_format *olk_chat_format_named(const char *name) {
    for (int i = 0; i < FORMAT_COUNT; i++)
        if (strcmp(name, names[i]) == 0)
            return &formats[i];
    return NULL;
}

/* Hashes the text as Jinja reads it: CRLF becomes LF, and one trailing newline is dropped. */
static uint64_t hash_template(const char *text, size_t size) {
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_64bits_reset(&state);
    for (size_t i = 0; i < size; i++) {
        bool is_trailing_newline = i + 1 == size && text[i] == '\n';
        bool starts_crlf = i + 1 < size && text[i] == '\r' && text[i + 1] == '\n';
        if (!is_trailing_newline && !starts_crlf)
            XXH3_64bits_update(&state, text + i, 1);
    }
    return XXH3_64bits_digest(&state);
}

olk_chat_jinja olk_chat_variant_jinja(olk_chat_variant variant) {
    olk_chat_jinja jinja;
    const char *rest = variant.format->jinja, *marker = variant.format->markers->end;
    size_t used = 0;
    const char *found = variant.ends_in_eos ? strstr(rest, marker) : NULL;
    while (found) {
        used += snprintf(jinja.text + used, sizeof jinja.text - used, "%.*s{{ eos_token }}",
                         (int)(found - rest), rest);
        rest = found + strlen(marker);
        found = strstr(rest, marker);
    }
    snprintf(jinja.text + used, sizeof jinja.text - used, "%s", rest);
    return jinja;
}

static bool has_hash(olk_chat_variant variant, uint64_t hash) {
    olk_chat_jinja ours = olk_chat_variant_jinja(variant);
    if (hash == hash_template(ours.text, strlen(ours.text)))
        return true;
    if (variant.ends_in_eos)
        return false;
    for (int i = 0; i < OLK_MAX_PUBLISHED && variant.format->published[i]; i++)
        if (hash == variant.format->published[i])
            return true;
    return false;
}

olk_chat_variant olk_chat_variant_of_template(const char *text, size_t size) {
    uint64_t hash = hash_template(text, size);
    for (const olk_chat_format *format = formats; format < formats + FORMAT_COUNT; format++) {
        olk_chat_variant plain = {.format = format}, with_eos = {.format = format, .ends_in_eos = true};
        if (has_hash(plain, hash))
            return plain;
        if (has_hash(with_eos, hash))
            return with_eos;
    }
    return (olk_chat_variant){0};
}
