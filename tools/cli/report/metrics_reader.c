#include "tools/cli/report/metrics_reader.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/error.h"

#define CHUNK_BYTES ((size_t)1 << 20)
#define MAX_DEPTH 32

static const char *const field_names[LINE_FIELDS] = {"loss",       "grad_norm", "lr",   "tokens_per_s",
                                                     "peak_bytes", "val_loss",  "step", "time"};

typedef struct scanner {
    char *at;
    metrics_line line;
    bool has_text;
    double waited[MAX_RANKS];
    char text[CHUNK_BYTES + 1];
} scanner;

/* A key as it is written, with any escapes, since none of the names that matter has one. */
typedef struct key {
    const char *start;
    size_t length;
} key;

static bool is_named(key name, const char *text) {
    return name.length > 0 && name.start[0] == text[0] && strncmp(name.start, text, name.length) == 0 &&
           text[name.length] == '\0';
}

static char peek(scanner *scan) {
    while (*scan->at == ' ' || *scan->at == '\t' || *scan->at == '\r')
        scan->at++;
    return *scan->at;
}

static bool take(scanner *scan, char expected) {
    bool found = peek(scan) == expected;
    if (found)
        scan->at++;
    return found;
}

static bool scan_string(scanner *scan, key *name) {
    if (!take(scan, '"'))
        return false;
    for (name->start = scan->at; *scan->at && *scan->at != '"'; scan->at++)
        if (scan->at[0] == '\\' && scan->at[1])
            scan->at++;
    name->length = (size_t)(scan->at - name->start);
    return take(scan, '"');
}

/* Sets `number` if it is a finite one. Python writes NaN and Infinity, which JSON lacks, so those become
 * empty arrays for the full parser. */
static bool scan_scalar(scanner *scan, double *number) {
    if (peek(scan) == '"')
        return scan_string(scan, &(key){0});
    char *start = scan->at;
    double value = strtod(start, &scan->at);
    if (scan->at == start) {
        if (strncmp(start, "false", 5) == 0)
            scan->at += 5;
        else if (strncmp(start, "true", 4) == 0 || strncmp(start, "null", 4) == 0)
            scan->at += 4;
    } else if (isfinite(value)) {
        *number = value;
    } else {
        memset(start, ' ', (size_t)(scan->at - start));
        start[0] = '[';
        start[1] = ']';
    }
    return scan->at > start;
}

/* Where the number under `name` goes, in the line or in its member `outer`; NULL for nowhere. */
static double *destination_of(scanner *scan, int depth, key outer, key name) {
    metrics_line *line = &scan->line;
    if (depth == 0) {
        for (line_field field = 0; field < LINE_FIELDS; field++) {
            if (is_named(name, field_names[field])) {
                line->has[field] = true;
                return &line->fields[field];
            }
        }
        if (is_named(name, "event") || is_named(name, "hardware"))
            scan->has_text = true;
    } else if (depth == 1 && is_named(outer, "seconds")) {
        line->has_seconds = true;
        for (olk_phase phase = 0; phase < PHASES; phase++)
            if (is_named(name, olk_phase_name(phase)))
                return &line->seconds[phase];
    } else if (depth == 1 && is_named(outer, "waited")) {
        int rank = line->ranks++;
        if (rank >= MAX_RANKS)
            return NULL;
        scan->waited[rank] = 0;
        return &scan->waited[rank];
    }
    return NULL;
}

/* Scans an object or an array. */
static bool scan_members(scanner *scan, int depth, key outer) {
    bool has_names = *scan->at++ == '{';
    char closer = has_names ? '}' : ']';
    if (take(scan, closer))
        return true;
    do {
        key name = {0};
        if (has_names && !(scan_string(scan, &name) && take(scan, ':')))
            return false;
        double ignored, *destination = destination_of(scan, depth, outer, name);
        bool is_valid;
        if (peek(scan) == '{' || peek(scan) == '[')
            is_valid = depth < MAX_DEPTH && scan_members(scan, depth + 1, name);
        else
            is_valid = scan_scalar(scan, destination ? destination : &ignored);
        if (!is_valid)
            return false;
    } while (take(scan, ','));
    return take(scan, closer);
}

static void clear_line(scanner *scan) {
    scan->line = (metrics_line){.number = scan->line.number, .waited = scan->waited};
    scan->has_text = false;
    for (line_field field = 0; field < LINE_FIELDS; field++)
        scan->line.fields[field] = NAN;
}

typedef enum line_ending {
    AT_NEWLINE,
    AT_END_OF_FILE
} line_ending;

/* An invalid line at the end of the file is skipped, since it may still be being written. */
static void deliver(scanner *scan, char *start, char *end, line_ending ending, line_reader *reader,
                    void *context) {
    *end = '\0';
    scan->at = start;
    scan->line.number++;
    clear_line(scan);
    if (!peek(scan) && scan->at == end)
        return;
    bool is_valid = peek(scan) == '{' && scan_members(scan, 0, (key){0}) && !peek(scan) && scan->at == end;
    if (is_valid && scan->has_text) {
        scan->line.record = json_loads(start, LENIENT_JSON, NULL);
        is_valid = scan->line.record != NULL;
    }
    if (!is_valid)
        clear_line(scan);
    if (scan->line.ranks > MAX_RANKS)
        scan->line.ranks = 0;
    if (is_valid || ending == AT_NEWLINE)
        reader(context, &scan->line);
    json_decref(scan->line.record);
}

static void read_all(FILE *file, scanner *scan, line_reader *reader, void *context) {
    size_t buffered = fread(scan->text, 1, 3, file);
    if (memcmp(scan->text, "\xef\xbb\xbf", 3) == 0)
        buffered = 0;
    for (;;) {
        size_t added = fread(scan->text + buffered, 1, CHUNK_BYTES - buffered, file);
        if (added == 0)
            break;
        char *start = scan->text, *end = start + buffered + added;
        char *newline = memchr(start, '\n', (size_t)(end - start));
        while (newline) {
            deliver(scan, start, newline, AT_NEWLINE, reader, context);
            start = newline + 1;
            newline = memchr(start, '\n', (size_t)(end - start));
        }
        buffered = (size_t)(end - start);
        memmove(scan->text, start, buffered);
        /* A line that fills the buffer is dropped, and a character that no valid line starts with takes its
         * place. */
        if (buffered == CHUNK_BYTES) {
            scan->text[0] = '?';
            buffered = 1;
        }
    }
    deliver(scan, scan->text, scan->text + buffered, AT_END_OF_FILE, reader, context);
}

olk_status metrics_read(const char *name, line_reader *reader, void *context, olk_error *error) {
    FILE *file = fopen(name, "re");
    scanner *scan = file ? calloc(1, sizeof *scan) : NULL;
    if (scan)
        read_all(file, scan, reader, context);
    olk_status status = scan && !ferror(file) ? OLK_OK : olk_error_from_errno(error, "read", name);
    free(scan);
    if (file)
        fclose(file);
    return status;
}
