/* Bytes in, UTF-8 out. A token may end inside a character, whose bytes then wait for the rest. Invalid bytes
 * become U+FFFD, once for each maximal invalid subsequence, as in Hugging Face's decoders. */
#ifndef OLK_TOOLS_CLI_GENERATE_TEXT_STREAM_H
#define OLK_TOOLS_CLI_GENERATE_TEXT_STREAM_H

#include <stdbool.h>
#include <stdio.h>

typedef struct text_stream {
    FILE *out;
    bool escapes; /* control characters, which a terminal would obey, are escaped */
    unsigned char waiting[4];
    int count;
} text_stream;

/* Write errors are left for ferror. */
void text_stream_write(text_stream *stream, const char *bytes, size_t count);
void text_stream_end(text_stream *stream);

#endif
