/* Decodes generated tokens, watches for the end of the text, and prints it as it comes. */
#include "tools/cli/generate/answer.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/error.h"
#include "tools/cli/common/console.h"
#include "util/terminal.h"

static olk_status flush(FILE *stream, olk_error *error) {
    if (fflush(stream) == 0 && !ferror(stream))
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_IO, "cannot write the text: %s", strerror(errno));
}

olk_status answer_open(answer *out, const generate_request *request, olk_error *error) {
    *out = (answer){.request = request};
    olk_tokenizer_info info = OLK_TOKENIZER_INFO_INIT;
    if (request->tokenizer)
        olk_tokenizer_describe(request->tokenizer, &info);
    out->token_capacity = info.longest_token + 1;
    out->token_bytes = malloc((size_t)out->token_capacity);
    if (!console_prints())
        return out->token_bytes ? OLK_OK : olk_error_no_host_memory(error);
    out->stream.out = request->options.json ? open_memstream(&out->text, &out->text_size) : stdout;
    out->stream.escapes = !request->options.json && terminal_may_show_results();
    return out->token_bytes && out->stream.out ? OLK_OK : olk_error_no_host_memory(error);
}

void answer_close(answer *out) {
    if (out->stream.out && out->stream.out != stdout)
        fclose(out->stream.out);
    free(out->text);
    free(out->token_bytes);
    olk_ids_free(&out->ids);
}

/* Returns how many bytes the token has put in `token_bytes`. */
static int64_t decode(const answer *out, int32_t token) {
    const generate_request *request = out->request;
    if (!request->tokenizer) {
        out->token_bytes[0] = (char)token;
        return token <= UCHAR_MAX ? 1 : 0;
    }
    const char *prompt = request->options.prompt;
    bool continues = out->ids.count > 1 || (!request->options.chat && prompt && prompt[0]);
    return olk_decode(request->tokenizer, &token, 1,
                      OLK_DECODE_SKIP_SPECIAL | (continues ? OLK_DECODE_CONTINUES : 0), out->token_bytes,
                      out->token_capacity);
}

static void write_text(answer *out, const char *bytes, size_t count) {
    if (out->stream.out)
        text_stream_write(&out->stream, bytes, count);
}

static void release_held(answer *out) {
    write_text(out, out->request->stop_text, out->held);
    out->held = 0;
}

/* A marker's first byte is not among its others, so a match that fails can start again only here. */
static void add_byte(answer *out, char byte) {
    const char *stop = out->request->stop_text;
    if (byte != stop[out->held])
        release_held(out);
    if (byte && byte == stop[out->held]) {
        out->held++;
        out->ended = stop[out->held] == '\0';
    } else {
        write_text(out, &byte, 1);
    }
    if (out->ended)
        out->held = 0;
}

olk_status answer_add(answer *out, int32_t token, olk_error *error) {
    const generate_request *request = out->request;
    olk_status status = olk_ids_append(&out->ids, &token, 1, error);
    out->ended = token == request->end_of_turn || olk_lm_is_end_token(&request->ends, token);
    if (status != OLK_OK || out->ended)
        return status;
    int64_t size = decode(out, token);
    for (int64_t i = 0; i < size && !out->ended; i++)
        add_byte(out, out->token_bytes[i]);
    return out->stream.out ? flush(out->stream.out, error) : OLK_OK;
}

static json_t *describe(const answer *out, const char *stop) {
    return json_pack("{s:s%, s:o, s:o, s:s}", "text", out->text, out->text_size, "ids",
                     json_from_ids(&out->ids), "prompt_ids", json_from_ids(&out->request->prompt), "stop",
                     stop);
}

olk_status answer_finish(answer *out, const char *stop, olk_error *error) {
    if (!out->stream.out)
        return OLK_OK;
    release_held(out);
    text_stream_end(&out->stream);
    if (flush(out->stream.out, error) != OLK_OK)
        return error->kind;
    if (out->request->options.json)
        console_json(describe(out, stop));
    else
        console_result("%s", "");
    return OLK_OK;
}
