/* Rendering a conversation as text, as a chat template does. */
#ifndef OLK_IO_CHAT_RENDER_H
#define OLK_IO_CHAT_RENDER_H

#include "io/chat/example.h"
#include "io/chat/formats.h"

/* Everything besides the messages that decides the text. */
typedef struct olk_chat_style {
    const olk_chat_format *format;
    char bos[128];
    char end[128]; /* of a turn: the marker, or the end-of-text token in its place */
    char date[64];
} olk_chat_style;

typedef struct olk_rendering {
    char *text;
    size_t size;
    /* The assistant's words that are not masked, each with its end of turn, as offsets in the text. */
    struct olk_answer {
        int64_t begin, end;
    } * answers;
    int answer_count;
    olk_chat_findings found;
} olk_rendering;

/* Checks the messages and fills a zeroed `out`, which the caller frees even after a failure. */
olk_status olk_chat_render(const olk_chat_style *style, olk_chat_example conversation, olk_rendering *out,
                           olk_error *error);
void olk_rendering_free(olk_rendering *rendering);

#endif
