/* The chat formats that are built in. A model's Jinja template is not run: it is recognised by its hash as
 * one of these. */
#ifndef OLK_IO_CHAT_FORMATS_H
#define OLK_IO_CHAT_FORMATS_H

#include "oarlock/chat.h"

/* A turn is `before_role`, the role, `after_role`, the content, `end` and `after_end`. */
typedef struct olk_chat_markers {
    const char *before_role, *after_role, *end, *after_end;
    const char *bos; /* NULL, or what starts a conversation if the tokenizer names no token for that */
    bool trims;      /* white space around the content is dropped */
} olk_chat_markers;

#define OLK_DATED_PREAMBLE "Cutting Knowledge Date: December 2023\nToday Date: "
#define OLK_MAX_PUBLISHED 3

typedef struct olk_chat_format {
    const olk_chat_markers *markers;
    const char *default_system; /* NULL, or the system turn of a conversation that starts with none */
    const char *fixed_date;     /* with this or `says_today`, the system turn starts with a dated preamble */
    bool says_today;
    bool thinks; /* the answer to the last question has a think block, and earlier ones lose theirs */
    bool prompts_to_think; /* the generation prompt opens that block */
    bool always_prompts;   /* the generation prompt is there even if not asked for */
    const char *jinja;     /* Oarlock's template for it, which exported models carry */
    /* The hashes of published templates that write the same text when there are no tools. */
    uint64_t published[OLK_MAX_PUBLISHED];
} olk_chat_format;

/* A format, and whether the end-of-text token ends its turns in place of its own marker. */
typedef struct olk_chat_variant {
    const olk_chat_format *format;
    bool ends_in_eos;
} olk_chat_variant;

/* These give a NULL format if none matches. */
const olk_chat_format *olk_chat_format_named(const char *name);
olk_chat_variant olk_chat_variant_of_template(const char *text, size_t size);

typedef struct olk_chat_jinja {
    char text[2048];
} olk_chat_jinja;
olk_chat_jinja olk_chat_variant_jinja(olk_chat_variant variant);

const char *olk_chat_format_name(const olk_chat_format *format);

#endif
