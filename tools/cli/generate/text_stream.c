/* Assembles bytes into UTF-8 characters, following the Unicode standard's table of well-formed sequences. */
#include "tools/cli/generate/text_stream.h"

#include <string.h>

#include "oarlock.h"

#define REPLACEMENT "\xef\xbf\xbd"

/* The length of the character that a byte starts, or 0 if it starts none. */
static int length_from(unsigned char lead) {
    if (lead < 0x80)
        return 1;
    if (lead >= 0xc2 && lead <= 0xdf)
        return 2;
    if (lead >= 0xe0 && lead <= 0xef)
        return 3;
    if (lead >= 0xf0 && lead <= 0xf4)
        return 4;
    return 0;
}

/* Whether a byte can come next in the character that is waiting. After four leads, the second byte has a
 * narrower range. */
static bool continues(const text_stream *stream, unsigned char byte) {
    if (byte < 0x80 || byte > 0xbf)
        return false;
    if (stream->count != 1)
        return true;
    switch (stream->waiting[0]) {
    case 0xe0:
        return byte >= 0xa0; /* A lower one would be an overlong form. */
    case 0xf0:
        return byte >= 0x90; /* Likewise. */
    case 0xed:
        return byte <= 0x9f; /* A higher one would be a surrogate. */
    case 0xf4:
        return byte <= 0x8f; /* A higher one would be above U+10FFFF. */
    default:
        return true;
    }
}

static void put_character(const text_stream *stream) {
    char character[sizeof stream->waiting + 1] = "", escaped[sizeof "\\u009b"];
    memcpy(character, stream->waiting, (size_t)stream->count);
    if (stream->escapes)
        fwrite(escaped, 1, olk_escape_text(character, escaped, sizeof escaped), stream->out);
    else
        fwrite(character, 1, (size_t)stream->count, stream->out);
}

void text_stream_end(text_stream *stream) {
    if (stream->count > 0)
        fputs(REPLACEMENT, stream->out);
    stream->count = 0;
}

void text_stream_write(text_stream *stream, const char *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        unsigned char byte = (unsigned char)bytes[i];
        if (!continues(stream, byte))
            text_stream_end(stream);
        stream->waiting[stream->count++] = byte;
        int length = length_from(stream->waiting[0]);
        if (length == 0) {
            text_stream_end(stream);
        } else if (length == stream->count) {
            put_character(stream);
            stream->count = 0;
        }
    }
}
