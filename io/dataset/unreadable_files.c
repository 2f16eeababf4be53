#include "io/dataset/unreadable_files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "io/dataset/encode.h"
#include "io/tokenizer/text.h"
#include "runtime/core/arithmetic.h"
#include "runtime/core/progress.h"

enum {
    TEXT_BYTES = 1 << 20, /* This much of each file is checked. */
    RECORD_BYTES = 4 << 10,
    MAX_EXTENSIONS = 256,
    MAX_EXTENSION_BYTES = 12,
    NAMES_SHOWN = 3,
    NAME_BYTES_SHOWN = 90,
    EXTENSIONS_SHOWN = 6
};

typedef struct extension {
    const char *name; /* with its dot, or "" */
    int files, refused;
} extension;

typedef struct survey {
    extension extensions[MAX_EXTENSIONS];
    int extension_count, refused;
    const char *names[NAMES_SHOWN];
} survey;

static bool is_content_error(olk_status status) {
    return status == OLK_ERROR_PARSE || status == OLK_ERROR_UNSUPPORTED;
}

/* The sample may end within a character. */
static bool starts_as_utf8(const olk_token_file *file) {
    size_t size = olk_min_i64(file->ids.count, TEXT_BYTES);
    if (size == 0)
        return true;
    size_t valid =
        olk_utf8_valid_size((olk_text_span){(const char *)file->map.bytes + file->ids.offset, size});
    size_t slack = size == TEXT_BYTES ? 3 : 0;
    return valid + slack >= size;
}

static bool is_refused(const char *path, olk_dataset_options options, olk_encoder *encoder) {
    olk_error error;
    olk_source source = {0};
    const olk_token_file *file = &source.file;
    olk_status status = olk_token_file_open(&source.file, path, options.lenient, options.progress, &error);
    if (status == OLK_OK && file->kind == OLK_DATA_TEXT && encoder && !starts_as_utf8(file))
        status = OLK_ERROR_PARSE;
    if (status == OLK_OK && file->kind == OLK_DATA_RECORDS) {
        olk_chunk start = {.source = &source, .end = olk_min_i64(file->ids.count, RECORD_BYTES)};
        options.cache = NULL;
        status = olk_chunk_encode(&start, &options, encoder, &error);
        olk_mapping_close(&start.shard.file.map);
    }
    olk_mapping_close(&source.file.map);
    return is_content_error(status);
}

static void count_file(survey *found, const char *path, bool refused) {
    if (refused) {
        if (found->refused < NAMES_SHOWN)
            found->names[found->refused] = path;
        found->refused++;
    }
    const char *name = strrchr(path, '.');
    if (!name || strlen(name) > MAX_EXTENSION_BYTES || strpbrk(name, "/,{}'*?[\\"))
        name = "";
    int i = 0;
    while (i < found->extension_count && strcmp(found->extensions[i].name, name) != 0)
        i++;
    if (i == MAX_EXTENSIONS)
        return;
    if (i == found->extension_count)
        found->extensions[found->extension_count++].name = name;
    found->extensions[i].files++;
    if (refused)
        found->extensions[i].refused++;
}

static int by_refused_then_files(const void *left, const void *right) {
    const extension *a = left, *b = right;
    if (a->refused != b->refused)
        return b->refused - a->refused;
    return a->files != b->files ? b->files - a->files : strcmp(a->name, b->name);
}

static void print_refused(FILE *out, const survey *found, int count) {
    fprintf(out, "\n%d of the %d files cannot be read:", found->refused, count);
    int left = found->refused;
    for (int i = 0; i < EXTENSIONS_SHOWN && found->extensions[i].refused > 0; i++) {
        const extension *one = &found->extensions[i];
        fprintf(out, "%s %d %s", i > 0 ? "," : "", one->refused,
                one->name[0] ? one->name : "with no extension");
        left -= one->refused;
    }
    if (left > 0)
        fprintf(out, ", and %d more", left);
    for (int i = 0; i < NAMES_SHOWN && i < found->refused; i++) {
        const char *name = found->names[i];
        size_t excess = olk_max_i64((int64_t)strlen(name) - NAME_BYTES_SHOWN, 0);
        fprintf(out, "\n  %s%s", excess ? "..." : "", name + excess);
    }
    if (found->refused > NAMES_SHOWN)
        fprintf(out, "\n  and %d more", found->refused - NAMES_SHOWN);
}

/* The length of the folder that all paths share, with its last slash. */
static int common_folder_length(const char *const *paths, int count) {
    int length = (int)strlen(paths[0]);
    for (int i = 0; i < count; i++)
        while (length > 0 && (paths[0][length - 1] != '/' || strncmp(paths[0], paths[i], length) != 0))
            length--;
    return length;
}

static void print_pattern(FILE *out, const survey *found, const char *const *paths, int count) {
    const char *readable[EXTENSIONS_SHOWN];
    int shown = 0;
    for (int i = 0; i < found->extension_count && shown < EXTENSIONS_SHOWN; i++)
        if (found->extensions[i].refused == 0 && found->extensions[i].name[0])
            readable[shown++] = found->extensions[i].name + 1;
    if (shown == 0)
        return;
    fprintf(out, "\nTo read the rest, give a pattern by extension, such as '%.*s**/*.%s",
            common_folder_length(paths, count), paths[0], shown > 1 ? "{" : "");
    for (int i = 0; i < shown; i++)
        fprintf(out, "%s%s", i > 0 ? "," : "", readable[i]);
    fputs(shown > 1 ? "}'" : "'", out);
}

olk_status olk_list_unreadable_files(const olk_dataset_options *options, const char *const *paths, int count,
                                     olk_error *error) {
    if (!is_content_error(error->kind) || count < 2)
        return error->kind;
    olk_encoder *encoder = NULL;
    if (options->tokenizer) {
        encoder = olk_encoder_create(options->tokenizer, options->progress, NULL);
        if (!encoder)
            return error->kind;
    }
    survey found = {0};
    for (int i = 0; i < count; i++) {
        count_file(&found, paths[i], is_refused(paths[i], *options, encoder));
        olk_progress_report(options->progress);
    }
    olk_encoder_destroy(encoder);
    qsort(found.extensions, found.extension_count, sizeof *found.extensions, by_refused_then_files);

    char text[sizeof error->message] = "";
    FILE *out = found.refused > 0 ? fmemopen(text, sizeof text - 1, "w") : NULL;
    if (!out)
        return error->kind;
    fputs(error->message, out);
    if (found.refused > 1)
        print_refused(out, &found, count);
    print_pattern(out, &found, paths, count);
    fclose(out);
    return olk_error_set(error, error->kind, "%s", text);
}
