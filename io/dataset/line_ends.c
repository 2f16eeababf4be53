#include "io/dataset/line_ends.h"

#include <stdlib.h>
#include <string.h>

#include "io/tokenizer/tokenizer.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"

enum {
    /* Whether text can be split at an offset depends on one character to each side, which fits in this many
     * bytes. */
    CONTEXT = 8,
    FIRST_MARGIN = 4096,
    BYTES_BETWEEN_REPORTS = 1 << 20
};

int64_t olk_count_carriage_returns(olk_text_part part) {
    int64_t count = 0;
    const char *end = part.text + part.end;
    for (const char *at = memchr(part.text + part.begin, '\r', part.end - part.begin); at;
         at = memchr(at + 1, '\r', end - at - 1))
        count++;
    return count;
}

/* Copies a range with its line ends converted, and returns the copy's size. The CR of a CRLF becomes the LF,
 * even if the range starts or ends between the two. */
static int64_t convert(const char *text, int64_t begin, int64_t end, char *out) {
    char *next = out;
    while (begin < end) {
        if (begin > 0 && text[begin - 1] == '\r' && text[begin] == '\n')
            begin++;
        char *after = memccpy(next, text + begin, '\r', end - begin);
        if (!after)
            return next - out + end - begin;
        after[-1] = '\n';
        begin += after - next;
        next = after;
    }
    return next - out;
}

/* Converts the part and its surroundings into `copy`, which the caller frees, and returns where the part is
 * in that copy. */
static olk_text_part copy_with_margin(olk_text_part part, int64_t margin, char **copy) {
    int64_t first = olk_max_i64(part.begin - CONTEXT, 0);
    int64_t last = olk_min_i64(part.end + margin, part.size);
    *copy = malloc(last - first + 1);
    olk_text_part excerpt = {.text = *copy};
    if (!*copy)
        return excerpt;
    excerpt.begin = convert(part.text, first, part.begin, *copy);
    excerpt.end = excerpt.begin + convert(part.text, part.begin, part.end, *copy + excerpt.begin);
    excerpt.size = excerpt.end + convert(part.text, part.end, last, *copy + excerpt.end);
    return excerpt;
}

static bool has_split_point(const olk_dataset_options *options, olk_text_part excerpt, int64_t begin,
                            int64_t end) {
    int joined_steps;
    for (int64_t i = begin; i < end; i++) {
        if (olk_is_split_point(options->tokenizer, (olk_text_span){excerpt.text, excerpt.size}, i,
                               &joined_steps))
            return true;
        if (i % BYTES_BETWEEN_REPORTS == 0)
            olk_progress_report(options->progress);
    }
    return false;
}

/* A part's ids run from its first split point to the first one after its end, which the excerpt must reach.
 */
static bool is_wide_enough(const olk_dataset_options *options, olk_text_part excerpt) {
    return !options->tokenizer || !has_split_point(options, excerpt, excerpt.begin, excerpt.end) ||
           has_split_point(options, excerpt, excerpt.end, excerpt.size - CONTEXT);
}

static olk_status encode_excerpt(olk_encoder *encoder, olk_text_part excerpt, olk_ids *ids,
                                 olk_error *error) {
    if (encoder)
        return olk_encode_part(encoder, excerpt.text, excerpt.size, excerpt.begin, excerpt.end, 0, ids,
                               error);
    olk_status status = OLK_OK;
    for (int64_t i = excerpt.begin; i < excerpt.end && status == OLK_OK; i++)
        status = olk_ids_append(ids, &(int32_t){(unsigned char)excerpt.text[i]}, 1, error);
    return status;
}

olk_status olk_encode_with_line_feeds(const olk_dataset_options *options, olk_encoder *encoder,
                                      olk_text_part part, olk_ids *ids, olk_error *error) {
    for (int64_t margin = FIRST_MARGIN;; margin *= 4) {
        char *copy;
        olk_text_part excerpt = copy_with_margin(part, margin, &copy);
        if (!copy)
            return olk_error_no_host_memory(error);
        bool suffices = part.end + margin >= part.size || is_wide_enough(options, excerpt);
        olk_status status = suffices ? encode_excerpt(encoder, excerpt, ids, error) : OLK_OK;
        free(copy);
        /* The unconverted text has the same bad byte, and gives a message with its true offset in the file.
         */
        if (status == OLK_ERROR_PARSE)
            encode_excerpt(encoder, part, ids, error);
        if (suffices)
            return status;
    }
}
