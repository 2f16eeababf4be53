#include "train/language_model/preview.h"

#include <stdio.h>
#include <stdlib.h>

#include "train/events.h"
#include "train/language_model/language_model.h"

#define OPEN_MARK "\u27e6"
#define CLOSE_MARK "\u27e7"

typedef struct sequence {
    int32_t *tokens, *labels, *positions, *documents;
} sequence;

typedef struct previewer {
    const olk_tokenizer *tokenizer;
    bool as_bytes; /* with neither, ids are shown as numbers */
    FILE *out;
    bool out_of_memory;
} previewer;

/* A message is a C string, and would end at a NUL. Whoever prints it escapes the other control characters. */
static void put_bytes(FILE *out, const unsigned char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) {
        if (bytes[i] == '\0')
            fputs("\\x00", out);
        else
            fputc(bytes[i], out);
    }
}

static void put_ids(previewer *view, const int32_t *ids, int64_t count, unsigned flags) {
    int64_t size = view->tokenizer ? olk_decode(view->tokenizer, ids, count, flags, NULL, 0) : count;
    unsigned char *bytes = calloc(size + 1, 1);
    if (!bytes) {
        view->out_of_memory = true;
        return;
    }
    bool is_text = view->tokenizer || view->as_bytes;
    if (view->tokenizer)
        olk_decode(view->tokenizer, ids, count, flags, (char *)bytes, size + 1);
    for (int64_t i = 0; !view->tokenizer && i < count; i++) {
        bytes[i] = (unsigned char)ids[i];
        is_text &= ids[i] <= UINT8_MAX;
    }
    if (is_text)
        put_bytes(view->out, bytes, size);
    for (int64_t i = 0; !is_text && i < count; i++)
        fprintf(view->out, i > 0 ? " %d" : "%d", ids[i]);
    free(bytes);
}

/* A document's tokens are its first input, and then each place's label or, where that is no target, the next
 * input. */
static void put_document(previewer *view, const sequence *fields, int64_t begin, int64_t end) {
    const int32_t *labels = fields->labels;
    int64_t shown = begin; /* of the inputs */
    for (int64_t i = begin; i < end; i++) {
        if (labels[i] == OLK_IGNORE)
            continue;
        int64_t first = i;
        while (i < end && labels[i] != OLK_IGNORE)
            i++;
        put_ids(view, fields->tokens + shown, first + 1 - shown, shown > begin ? OLK_DECODE_CONTINUES : 0);
        fputs(OPEN_MARK, view->out);
        put_ids(view, labels + first, i - first, OLK_DECODE_CONTINUES);
        fputs(CLOSE_MARK, view->out);
        shown = i + 1;
    }
    if (shown < end)
        put_ids(view, fields->tokens + shown, end - shown, OLK_DECODE_CONTINUES);
}

static void put_sequence(previewer *view, const sequence *fields, int64_t seq_len) {
    fputs("The first sequence, with its targets in " OPEN_MARK CLOSE_MARK ":", view->out);
    for (int64_t begin = 0, end = 0; begin < seq_len; begin = end) {
        int64_t targets = 0;
        for (; end < seq_len && fields->documents[end] == fields->documents[begin]; end++)
            if (fields->labels[end] != OLK_IGNORE)
                targets++;
        if (targets == 0) {
            fprintf(view->out, "\n--- padding: %s", format_counted(end - begin, "token").text);
            continue;
        }
        fprintf(view->out, "\n--- document %d: %s, %s\n", fields->documents[begin] + 1,
                format_counted(end - begin, "input").text, format_counted(targets, "target").text);
        put_document(view, fields, begin, end);
    }
}

static olk_status log_sequence(const train_run *run, const sequence *fields, olk_error *error) {
    char *text = NULL;
    size_t size;
    previewer view = {.tokenizer = run->lm->text.tokenizer,
                      .as_bytes = olk_dataset_has_text(run->lm->data),
                      .out = open_memstream(&text, &size)};
    if (view.out)
        put_sequence(&view, fields, run->config.seq_len);
    bool made = view.out && fclose(view.out) == 0 && !view.out_of_memory;
    if (made)
        log_result("%s", text);
    free(text);
    return made ? OLK_OK
                : olk_error_set(error, OLK_ERROR_OUT_OF_MEMORY, "the host has no room for a sequence's text");
}

olk_status preview_first_sequence(const train_run *run, olk_error *error) {
    int64_t seq_len = run->config.seq_len;
    int32_t *all = malloc(4 * seq_len * sizeof *all);
    if (!all)
        return olk_error_set(error, OLK_ERROR_OUT_OF_MEMORY, "the host has no room for a sequence");
    sequence fields = {all, all + seq_len, all + 2 * seq_len, all + 3 * seq_len};
    olk_status status = olk_dataset_read_packed(run->lm->data, 0, 1, fields.tokens, fields.labels,
                                                fields.positions, fields.documents, error);
    if (status == OLK_OK)
        status = log_sequence(run, &fields, error);
    free(all);
    return status;
}
