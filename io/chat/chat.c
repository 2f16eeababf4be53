/* Choosing a model's chat format, and encoding a conversation in it as ids with a loss mask. */
#include "oarlock/chat.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <xxhash.h>

#include "io/chat/render.h"
#include "io/chat/template.h"
#include "oarlock/ops.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/core/sized.h"

struct olk_chat {
    const olk_tokenizer *tokenizer;
    olk_chat_style style;
    bool is_native; /* The format is the one of the model's own template. */
    bool ends_in_eos;
    olk_chat_jinja jinja;
    int32_t end_of_turn;
};

typedef struct name_list {
    char text[256];
} name_list;

static name_list list_formats(void) {
    name_list list = {""};
    for (const char *const *name = olk_chat_formats(); *name; name++) {
        size_t used = strlen(list.text);
        snprintf(list.text + used, sizeof list.text - used, "%s%s", used ? ", " : "", *name);
    }
    return list;
}

static const olk_chat_format *choose_format(olk_chat *chat, const char *folder, const char *asked,
                                            olk_error *error) {
    olk_chat_variant own;
    const char *file;
    if (olk_chat_recognise(folder, &own, &file, error) != OLK_OK)
        return NULL;
    const olk_chat_format *format = asked ? olk_chat_format_named(asked) : own.format;
    chat->is_native = format == own.format;
    chat->ends_in_eos = chat->is_native && own.ends_in_eos;
    if (format)
        return format;
    if (asked)
        olk_error_set(error, OLK_ERROR_ARGUMENT, "there is no chat format \"%.40s\"; the formats are %s",
                      asked, list_formats().text);
    else if (file)
        olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                      "the chat template in %s/%s is not one that is known, and text in another format would "
                      "harm the model: to replace it, give `chat_format` with one of %s",
                      folder, file, list_formats().text);
    else
        olk_error_set(error, OLK_ERROR_UNSUPPORTED,
                      "%s has no chat template: give `chat_format` with one of %s", folder,
                      list_formats().text);
    return NULL;
}

/* The month is in English, whatever the program's locale is. */
static void write_today(char *date, size_t size) {
    static const char *const months[] = {"Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                         "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};
    time_t now = time(NULL);
    struct tm today;
    localtime_r(&now, &today);
    snprintf(date, size, "%02d %.3s %d", today.tm_mday, months[today.tm_mon], 1900 + today.tm_year);
}

static olk_status choose_date(olk_chat_style *style, const char *asked, olk_error *error) {
    const char *date = style->format->says_today ? asked : style->format->fixed_date;
    if (date && (!date[0] || strlen(date) >= sizeof style->date))
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "a chat's date has from 1 to %zu bytes, as in \"26 Jul 2024\"",
                             sizeof style->date - 1);
    if (date)
        snprintf(style->date, sizeof style->date, "%s", date);
    else if (style->format->says_today)
        write_today(style->date, sizeof style->date);
    return OLK_OK;
}

/* `role` names the token in an error message. */
static olk_status decode_token(const olk_tokenizer *tokenizer, int32_t id, const char *role, char *text,
                               int64_t room, olk_error *error) {
    int64_t size = olk_decode(tokenizer, &id, 1, OLK_DECODE_CONTINUES, text, room);
    if (size > 0 && size < room)
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_UNSUPPORTED, "the chat format needs a %s of 1 to %d bytes", role,
                         (int)room - 1);
}

static olk_status find_tokens(olk_chat *chat, bool spells_end, olk_error *error) {
    olk_chat_style *style = &chat->style;
    const olk_chat_markers *markers = style->format->markers;
    olk_tokenizer_info info = OLK_TOKENIZER_INFO_INIT;
    olk_tokenizer_describe(chat->tokenizer, &info);
    olk_status status = OLK_OK;
    if (markers->bos && info.bos < 0)
        snprintf(style->bos, sizeof style->bos, "%s", markers->bos);
    else if (markers->bos)
        status = decode_token(chat->tokenizer, info.bos, "bos_token", style->bos, sizeof style->bos, error);

    chat->end_of_turn = olk_tokenizer_find(chat->tokenizer, markers->end);
    snprintf(style->end, sizeof style->end, "%s", markers->end);
    /* A tokenizer that has no token for the format's end-of-turn marker uses its EOS token in its place. */
    if (chat->end_of_turn < 0 && info.end_of_text >= 0 && !chat->is_native && !spells_end)
        chat->ends_in_eos = true;
    chat->jinja = olk_chat_variant_jinja((olk_chat_variant){style->format, chat->ends_in_eos});
    if (status != OLK_OK || !chat->ends_in_eos)
        return status;
    chat->end_of_turn = info.end_of_text;
    return decode_token(chat->tokenizer, info.end_of_text, "eos_token", style->end, sizeof style->end, error);
}

olk_chat *olk_chat_open(const char *folder, const olk_tokenizer *tokenizer, const olk_chat_options *options,
                        olk_error *error) {
    olk_chat_options ours = OLK_CHAT_OPTIONS_INIT;
    if (olk_sized_read(&ours, options, error) != OLK_OK)
        return NULL;
    if (!folder || !tokenizer) {
        olk_error_set(error, OLK_ERROR_ARGUMENT, "folder or tokenizer is NULL");
        return NULL;
    }
    olk_chat *chat = calloc(1, sizeof *chat);
    if (!chat) {
        olk_error_no_host_memory(error);
        return NULL;
    }
    chat->tokenizer = tokenizer;
    chat->style.format = choose_format(chat, folder, ours.format, error);
    if (chat->style.format && choose_date(&chat->style, ours.date, error) == OLK_OK &&
        find_tokens(chat, ours.spells_end, error) == OLK_OK)
        return chat;
    free(chat);
    return NULL;
}

void olk_chat_close(olk_chat *chat) {
    free(chat);
}

olk_status olk_chat_describe(const olk_chat *chat, olk_chat_info *info) {
    if (!chat)
        return OLK_ERROR_ARGUMENT;
    const olk_chat_style *style = &chat->style;
    olk_chat_info ours = OLK_CHAT_INFO_INIT;
    ours.format = olk_chat_format_name(style->format);
    ours.date = style->format->says_today ? style->date : NULL;
    ours.new_template = chat->is_native ? NULL : chat->jinja.text;
    ours.end_text = style->end;
    ours.end_of_turn = chat->end_of_turn;
    const char *const deciding[] = {chat->jinja.text, style->bos, style->date};
    for (int i = 0; i < COUNT_OF(deciding); i++)
        ours.fingerprint = XXH3_64bits_withSeed(deciding[i], strlen(deciding[i]), ours.fingerprint);
    return olk_sized_write(info, &ours);
}

/* Maps offsets in a conversation's text to indices in its ids, by encoding the text up to each offset. */
typedef struct locator {
    const olk_tokenizer *tokenizer;
    olk_encoder *encoder;
    const char *text;
    const int32_t *ids;
    int64_t count;
    /* The offset and index of a token from which the rest of the text encodes as it does within the whole. */
    int64_t anchor, anchor_index;
    bool anchors_anywhere; /* not only at ends of turn */
    olk_ids scratch;
} locator;

static int64_t bytes_of(const locator *in, const int32_t *ids, int64_t count) {
    return olk_decode(in->tokenizer, ids, count, OLK_DECODE_CONTINUES, NULL, 0);
}

/* Sets `index` to how many ids lie wholly before `offset`, and `exact` to whether the next starts there. */
static olk_status locate(locator *in, int64_t offset, int64_t *index, bool *exact, olk_error *error) {
    in->scratch.count = 0;
    olk_status status =
        olk_encode(in->encoder, in->text + in->anchor, offset - in->anchor, 0, &in->scratch, error);
    int64_t same = 0;
    while (same < in->scratch.count && in->anchor_index + same < in->count &&
           in->scratch.data[same] == in->ids[in->anchor_index + same])
        same++;
    /* The last few tokens may be merged differently when more text follows. */
    int64_t left =
        same < in->scratch.count ? bytes_of(in, in->scratch.data + same, in->scratch.count - same) : 0;
    *index = in->anchor_index + same;
    while (left > 0 && *index < in->count) {
        int64_t size = bytes_of(in, in->ids + *index, 1);
        if (size > left)
            break;
        left -= size;
        *index += 1;
    }
    *exact = left == 0 || *index == in->count;
    if (*exact && in->anchors_anywhere) {
        in->anchor = offset;
        in->anchor_index = *index;
    }
    return status;
}

/* If the format has no end-of-turn token, any token can be an anchor, unless the tokenizer puts something
 * before a text. */
static olk_status choose_anchors(const olk_chat *chat, locator *in, olk_error *error) {
    if (chat->end_of_turn >= 0)
        return OLK_OK;
    olk_status status = olk_encode(in->encoder, "x", 1, 0, &in->scratch, error);
    in->anchors_anywhere = bytes_of(in, in->scratch.data, in->scratch.count) == 1;
    return status;
}

/* Builds the loss mask: only the assistant's answers get labels. A token that is partly in an answer gets one
 * too. */
static olk_status label_answers(const olk_chat *chat, const olk_rendering *rendering, locator *in,
                                int32_t *labels, olk_error *error) {
    for (int64_t i = 0; i < in->count; i++)
        labels[i] = OLK_IGNORE;
    for (int i = 0; i < rendering->answer_count; i++) {
        const struct olk_answer *answer = &rendering->answers[i];
        int64_t first, end = 0;
        bool exact;
        olk_status status = locate(in, answer->begin, &first, &exact, error);
        if (status == OLK_OK)
            status = locate(in, answer->end, &end, &exact, error);
        if (status != OLK_OK)
            return status;
        int64_t labelled_end = exact ? end : end + 1;
        for (int64_t j = first; j < labelled_end; j++)
            labels[j] = in->ids[j];
        if (exact && end > first && in->ids[end - 1] == chat->end_of_turn) {
            in->anchor = answer->end - (int64_t)strlen(chat->style.end);
            in->anchor_index = end - 1;
        }
    }
    return OLK_OK;
}

static olk_status append_labels(const olk_chat *chat, const olk_rendering *rendering, locator in,
                                olk_ids *labels, olk_error *error) {
    int64_t before = labels->count;
    olk_status status = olk_ids_append(labels, in.ids, in.count, error);
    if (status == OLK_OK)
        status = choose_anchors(chat, &in, error);
    if (status == OLK_OK)
        status = label_answers(chat, rendering, &in, labels->data + before, error);
    if (status != OLK_OK)
        labels->count = before;
    olk_ids_free(&in.scratch);
    return status;
}

static olk_status encode_rendering(const olk_chat *chat, olk_encoder *encoder, const olk_rendering *rendering,
                                   olk_ids *ids, olk_ids *labels, olk_error *error) {
    int64_t before = ids->count;
    olk_status status = olk_encode(encoder, rendering->text, (int64_t)rendering->size, 0, ids, error);
    if (status == OLK_OK && labels && ids->count > before) {
        locator in = {.tokenizer = chat->tokenizer,
                      .encoder = encoder,
                      .text = rendering->text,
                      .ids = ids->data + before,
                      .count = ids->count - before};
        status = append_labels(chat, rendering, in, labels, error);
    }
    if (status != OLK_OK)
        ids->count = before;
    return status;
}

olk_status olk_chat_encode(const olk_chat *chat, olk_encoder *encoder, const olk_chat_message *messages,
                           int count, bool generation_prompt, olk_ids *ids, olk_ids *labels,
                           olk_error *error) {
    if (!chat || !encoder || !ids)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "chat, encoder or ids is NULL");
    olk_rendering rendering = {0};
    olk_status status = olk_chat_render(
        &chat->style,
        (olk_chat_example){.messages = messages, .count = count, .generation_prompt = generation_prompt},
        &rendering, error);
    if (status == OLK_OK)
        status = encode_rendering(chat, encoder, &rendering, ids, labels, error);
    olk_rendering_free(&rendering);
    return status;
}

olk_status olk_chat_encode_example(const olk_chat *chat, olk_encoder *encoder, olk_chat_example example,
                                   olk_ids *ids, olk_ids *labels, olk_chat_findings *found,
                                   olk_error *error) {
    olk_rendering rendering = {0};
    olk_status status = olk_chat_render(&chat->style, example, &rendering, error);
    if (status == OLK_OK)
        status = encode_rendering(chat, encoder, &rendering, ids, labels, error);
    *found = rendering.found;
    olk_rendering_free(&rendering);
    return status;
}

bool olk_chat_thinks(const olk_chat *chat) {
    return chat->style.format->thinks;
}
