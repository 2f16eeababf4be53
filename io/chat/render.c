#include "io/chat/render.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/error.h"

#define THINK_OPEN "<think>"
#define THINK_CLOSE "</think>"

typedef struct span {
    const char *begin, *end;
} span;

static span span_of(const char *text) {
    return (span){text, text + strlen(text)};
}

static bool starts_with(span text, const char *word) {
    return (size_t)(text.end - text.begin) >= strlen(word) && memcmp(text.begin, word, strlen(word)) == 0;
}

static bool ends_with(span text, const char *word) {
    size_t size = strlen(word);
    return (size_t)(text.end - text.begin) >= size && memcmp(text.end - size, word, size) == 0;
}

static const char *const line_ends[] = {"\n", NULL};
/* What Python's str.strip removes, and so Jinja's trim. */
static const char *const white_space[] = {
    " ",        "\n",     "\t",     "\v",     "\f",     "\r",     "\x1c",   "\x1d",   "\x1e",   "\x1f",
    "\xc2\x85", "\u00a0", "\u1680", "\u2000", "\u2001", "\u2002", "\u2003", "\u2004", "\u2005", "\u2006",
    "\u2007",   "\u2008", "\u2009", "\u200a", "\u2028", "\u2029", "\u202f", "\u205f", "\u3000", NULL};

/* The size of the one of `characters` that the text has at one end, or 0. */
static size_t size_at_edge(span text, const char *const *characters, bool (*has)(span, const char *)) {
    for (; *characters; characters++)
        if (has(text, *characters))
            return strlen(*characters);
    return 0;
}

static span strip_left(span text, const char *const *characters) {
    size_t size;
    do {
        size = size_at_edge(text, characters, starts_with);
        text.begin += size;
    } while (size > 0);
    return text;
}

static span strip_right(span text, const char *const *characters) {
    size_t size;
    do {
        size = size_at_edge(text, characters, ends_with);
        text.end -= size;
    } while (size > 0);
    return text;
}

static span strip(span text, const char *const *characters) {
    return strip_left(strip_right(text, characters), characters);
}

/* What follows the last `word`; all of the text if it has none. */
static span after_last(span text, const char *word) {
    for (;;) {
        const char *found = memmem(text.begin, text.end - text.begin, word, strlen(word));
        if (!found)
            return text;
        text.begin = found + strlen(word);
    }
}

static void write_span(FILE *out, span text) {
    fwrite(text.begin, 1, text.end - text.begin, out);
}

static bool has_role(const olk_chat_message *message, const char *role) {
    return strcmp(message->role, role) == 0;
}

/* The last user's message that is not a tool's output; the last message if there is none. */
static int last_question(const olk_chat_message *messages, int count) {
    for (int i = count - 1; i >= 0; i--) {
        span content = span_of(messages[i].content);
        if (has_role(&messages[i], "user") &&
            !(starts_with(content, "<tool_response>") && ends_with(content, "</tool_response>")))
            return i;
    }
    return count - 1;
}

static bool take_start(span *text, const char *word) {
    bool has = starts_with(*text, word);
    if (has)
        text->begin += strlen(word);
    return has;
}

/* Removes `word` and any white space after it from the end of the text, if it is there. */
static bool take_end(span *text, const char *word) {
    span bare = strip_right(*text, white_space), sought = strip_right(span_of(word), white_space);
    size_t size = sought.end - sought.begin;
    bool has = (size_t)(bare.end - bare.begin) >= size && memcmp(bare.end - size, word, size) == 0;
    if (has)
        text->end = bare.end - size;
    return has;
}

typedef struct header {
    char text[64];
} header;

static header header_of(const olk_chat_markers *markers, const char *role) {
    header made;
    snprintf(made.text, sizeof made.text, "%s%s%s", markers->before_role, role, markers->after_role);
    return made;
}

/* A quick check, since most content has no markers. */
static bool may_have_markers(const olk_chat_style *style, const char *content) {
    const olk_chat_markers *markers = style->format->markers;
    return strstr(content, markers->before_role) || strstr(content, markers->end) ||
           (style->bos[0] && strstr(content, style->bos));
}

/* The content without what a template has already written around it. */
static span without_markers(const olk_chat_style *style, const olk_chat_message *message) {
    const olk_chat_markers *markers = style->format->markers;
    span content = span_of(message->content);
    if (!may_have_markers(style, message->content))
        return content;
    span rest = strip_left(content, white_space);
    if (style->bos[0] && take_start(&rest, style->bos))
        content = rest;
    if (take_start(&rest, header_of(markers, message->role).text))
        content = rest;
    take_end(&content, header_of(markers, "assistant").text);
    while (take_end(&content, markers->end) || take_end(&content, style->end))
        continue;
    return content;
}

static void write_thinking_answer(FILE *out, span words, const char *reasoning, bool keeps_thought,
                                  bool is_last) {
    span thought = span_of(reasoning ? reasoning : "");
    const char *close = memmem(words.begin, words.end - words.begin, THINK_CLOSE, strlen(THINK_CLOSE));
    if (!reasoning && close) {
        thought = strip(after_last((span){words.begin, close}, THINK_OPEN), line_ends);
        words = strip_left(after_last(words, THINK_CLOSE), line_ends);
    }
    if (keeps_thought && (is_last || thought.begin < thought.end)) {
        fputs(THINK_OPEN "\n", out);
        write_span(out, strip(thought, line_ends));
        fputs("\n" THINK_CLOSE "\n\n", out);
        words = strip_left(words, line_ends);
    }
    write_span(out, words);
}

static void write_conversation(FILE *out, const olk_chat_style *style, olk_chat_example conversation,
                               olk_rendering *rendering) {
    const olk_chat_message *messages = conversation.messages;
    int count = conversation.count;
    const olk_chat_format *format = style->format;
    const olk_chat_markers *markers = format->markers;
    const olk_chat_message default_system = {.role = "system", .content = format->default_system};
    int first = format->default_system && !has_role(&messages[0], "system") ? -1 : 0;
    int question = last_question(messages, count);
    fputs(style->bos, out);
    for (int i = first; i < count; i++) {
        const olk_chat_message *message = i < 0 ? &default_system : &messages[i];
        bool is_answer = has_role(message, "assistant");
        fputs(header_of(markers, message->role).text, out);
        int64_t begin = ftell(out);
        if (i == first && style->date[0])
            fprintf(out, OLK_DATED_PREAMBLE "%s\n\n", style->date);
        span content = conversation.is_masked ? without_markers(style, message) : span_of(message->content);
        bool is_trained_on = is_answer && !(conversation.is_masked && conversation.is_masked[i]);
        if (content.begin != message->content || *content.end)
            rendering->found.had_markers = true;
        if (is_trained_on && strip_left(content, white_space).begin == content.end)
            rendering->found.empty_answers++;
        if (after_last(content, style->end).begin != content.begin)
            rendering->found.inner_ends++;
        if (is_answer && format->thinks)
            write_thinking_answer(out, content, message->reasoning, i > question, i == count - 1);
        else
            write_span(out, markers->trims ? strip(content, white_space) : content);
        fputs(style->end, out);
        if (is_trained_on)
            rendering->answers[rendering->answer_count++] = (struct olk_answer){begin, ftell(out)};
        fputs(markers->after_end, out);
    }
}

static olk_status check_messages(olk_chat_example conversation, olk_error *error) {
    const olk_chat_message *messages = conversation.messages;
    int count = conversation.count;
    if (!messages || count < 1 || count > OLK_MAX_MESSAGES)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "a conversation has from 1 to %d messages, not %d",
                             OLK_MAX_MESSAGES, messages ? count : 0);
    for (int i = 0; i < count; i++) {
        const olk_chat_message *message = &messages[i];
        if (!message->role || !message->content)
            return olk_error_set(error, OLK_ERROR_ARGUMENT, "message %d needs a role and content", i + 1);
        if (!has_role(message, "system") && !has_role(message, "user") && !has_role(message, "assistant"))
            return olk_error_set(
                error, OLK_ERROR_UNSUPPORTED,
                "message %d has the role \"%.40s\"; the roles are system, user and assistant",
                i + 1 - conversation.added, message->role);
    }
    return OLK_OK;
}

/* If one message holds several turns, nothing says which of them to train on. */
static olk_status refuse_nested_turns(const olk_chat_style *style, olk_chat_example example,
                                      olk_error *error) {
    const char *opening = style->format->markers->before_role;
    for (int i = 0; i < example.count; i++) {
        if (!strstr(example.messages[i].content, opening))
            continue;
        span content = strip_left(without_markers(style, &example.messages[i]), white_space);
        if (take_start(&content, opening) &&
            (starts_with(content, "system") || starts_with(content, "user") ||
             starts_with(content, "assistant")))
            return olk_error_set(
                error, OLK_ERROR_UNSUPPORTED,
                "message %d starts with the %s of another role's turn: give each turn as a "
                "message, or text that a template has written as \"prompt\" and \"completion\"",
                i + 1 - example.added, opening);
    }
    return OLK_OK;
}

olk_status olk_chat_render(const olk_chat_style *style, olk_chat_example conversation, olk_rendering *out,
                           olk_error *error) {
    olk_status status = check_messages(conversation, error);
    if (status == OLK_OK && conversation.is_masked)
        status = refuse_nested_turns(style, conversation, error);
    if (status != OLK_OK)
        return status;
    out->answers = calloc(conversation.count, sizeof *out->answers);
    FILE *text = out->answers ? open_memstream(&out->text, &out->size) : NULL;
    if (!text)
        return olk_error_no_host_memory(error);
    write_conversation(text, style, conversation, out);
    if (conversation.generation_prompt || style->format->always_prompts) {
        fputs(header_of(style->format->markers, "assistant").text, text);
        fputs(style->format->prompts_to_think ? THINK_OPEN "\n" : "", text);
    }
    bool failed = ferror(text);
    if (fclose(text) != 0 || failed || !out->text)
        return olk_error_no_host_memory(error);
    return OLK_OK;
}

void olk_rendering_free(olk_rendering *rendering) {
    free(rendering->text);
    free(rendering->answers);
}
