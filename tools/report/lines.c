#include "tools/report/lines.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/command.h"
#include "tools/train/files.h"

#define CHUNK_BYTES ((size_t)1 << 20)
/* Parsing is nearly all of a long run's report, so the cores share it, this many lines at a time. */
#define BATCH_LINES 2048

typedef struct batch {
    int count;
    char *lines[BATCH_LINES];
    json_t *records[BATCH_LINES];
    line_reader *reader;
    void *context;
    char text[CHUNK_BYTES + 1];
} batch;

/* Python writes these words, which JSON lacks. Each becomes an empty array of the same length. */
static void blank_non_finite(char *line) {
    static const char *const words[] = {"NaN", "-Infinity", "Infinity"};
    bool quoted = false;
    for (char *at = line; *at; at++) {
        quoted ^= *at == '"';
        at += quoted && at[0] == '\\' && at[1];
        for (int i = 0; !quoted && i < COUNT_OF(words); i++) {
            size_t length = strlen(words[i]);
            if (strncmp(at, words[i], length) != 0)
                continue;
            memset(at, ' ', length);
            at[0] = '[';
            at[1] = ']';
        }
    }
}

static json_t *parse(char *line) {
    json_t *record = json_loads(line, LENIENT_JSON, NULL);
    if (!record) {
        blank_non_finite(line);
        record = json_loads(line, LENIENT_JSON, NULL);
    }
    if (json_is_object(record))
        return record;
    json_decref(record);
    return NULL;
}

static void deliver(batch *work) {
#pragma omp parallel for schedule(static) if (work->count > 256)
    for (int i = 0; i < work->count; i++)
        work->records[i] = parse(work->lines[i]);
    for (int i = 0; i < work->count; i++) {
        work->reader(work->context, work->records[i]);
        json_decref(work->records[i]);
    }
    work->count = 0;
}

/* Returns the start of what follows the last whole line. */
static char *deliver_lines(batch *work, char *start, const char *end) {
    for (char *stop; (stop = memchr(start, '\n', (size_t)(end - start))); start = stop + 1) {
        *stop = '\0';
        if (start + strspn(start, " \t\r") < stop)
            work->lines[work->count++] = start;
        if (work->count == BATCH_LINES)
            deliver(work);
    }
    deliver(work);
    return start;
}

static void read_all(FILE *file, batch *work) {
    size_t held = fread(work->text, 1, 3, file);
    if (memcmp(work->text, "\xef\xbb\xbf", 3) == 0)
        held = 0;
    for (size_t added; (added = fread(work->text + held, 1, CHUNK_BYTES - held, file)) > 0;) {
        char *end = work->text + held + added, *rest = deliver_lines(work, work->text, end);
        held = (size_t)(end - rest);
        memmove(work->text, rest, held);
        /* All but the start of a line that is too long is dropped, and that cannot be parsed. */
        if (held == CHUNK_BYTES) {
            work->text[0] = '?';
            held = 1;
        }
    }
    work->text[held] = '\0';
    json_t *last = parse(work->text);
    if (last)
        work->reader(work->context, last);
    json_decref(last);
}

olk_status lines_read(const char *name, line_reader *reader, void *context, olk_error *error) {
    FILE *file = fopen(name, "re");
    batch *work = file ? calloc(1, sizeof *work) : NULL;
    if (work) {
        work->reader = reader;
        work->context = context;
        read_all(file, work);
    }
    olk_status status = work && !ferror(file) ? OLK_OK : file_error(error, "read", name);
    free(work);
    if (file)
        fclose(file);
    return status;
}
