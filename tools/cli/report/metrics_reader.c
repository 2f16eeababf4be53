#include "tools/cli/report/metrics_reader.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/files.h"

#define CHUNK_BYTES ((size_t)1 << 20)
#define MOST_DEPTH 32

static const char *const field_names[LINE_FIELDS] = {"loss",       "grad_norm", "lr",   "tokens_per_s",
                                                     "peak_bytes", "val_loss",  "step", "time"};

typedef struct scanner {
    char *at;
    metrics_line line;
    bool has_text;
    double waited[MOST_RANKS];
    char text[CHUNK_BYTES + 1];
} scanner;

/* As it is written, with any escapes: none of the names that matter has one. */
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
    scan->at += found;
    return found;
}

static bool scan_string(scanner *scan, key *name) {
    if (!take(scan, '"'))
        return false;
    for (name->start = scan->at; *scan->at && *scan->at != '"'; scan->at++)
        scan->at += scan->at[0] == '\\' && scan->at[1];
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
        scan->at += strncmp(start, "false", 5) == 0                                    ? 5
                    : strncmp(start, "true", 4) == 0 || strncmp(start, "null", 4) == 0 ? 4
                                                                                       : 0;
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
static double *place_of(scanner *scan, int depth, key outer, key name) {
    metrics_line *line = &scan->line;
    if (depth == 0) {
        for (line_field field = 0; field < LINE_FIELDS; field++) {
            if (is_named(name, field_names[field])) {
                line->has[field] = true;
                return &line->fields[field];
            }
        }
        scan->has_text |= is_named(name, "event") || is_named(name, "hardware");
    } else if (depth == 1 && is_named(outer, "seconds")) {
        line->has_seconds = true;
        for (olk_phase phase = 0; phase < PHASES; phase++)
            if (is_named(name, olk_phase_name(phase)))
                return &line->seconds[phase];
    } else if (depth == 1 && is_named(outer, "waited") && line->ranks++ < MOST_RANKS) {
        scan->waited[line->ranks - 1] = 0;
        return &scan->waited[line->ranks - 1];
    }
    return NULL;
}

/* An object or an array. */
static bool scan_members(scanner *scan, int depth, key outer) {
    bool has_names = *scan->at++ == '{';
    char closer = has_names ? '}' : ']';
    if (take(scan, closer))
        return true;
    do {
        key name = {0};
        if (has_names && !(scan_string(scan, &name) && take(scan, ':')))
            return false;
        double ignored, *place = place_of(scan, depth, outer, name);
        bool nests = peek(scan) == '{' || peek(scan) == '[';
        if (nests ? depth == MOST_DEPTH || !scan_members(scan, depth + 1, name)
                  : !scan_scalar(scan, place ? place : &ignored))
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

static void deliver(scanner *scan, char *start, char *end, bool is_whole, line_reader *reader,
                    void *context) {
    *end = '\0';
    scan->at = start;
    scan->line.number++;
    clear_line(scan);
    if (!peek(scan) && scan->at == end)
        return;
    bool sound = peek(scan) == '{' && scan_members(scan, 0, (key){0}) && !peek(scan) && scan->at == end;
    if (sound && scan->has_text)
        sound = (scan->line.record = json_loads(start, LENIENT_JSON, NULL)) != NULL;
    if (!sound)
        clear_line(scan);
    if (scan->line.ranks > MOST_RANKS)
        scan->line.ranks = 0;
    if (sound || is_whole)
        reader(context, &scan->line);
    json_decref(scan->line.record);
}

static void read_all(FILE *file, scanner *scan, line_reader *reader, void *context) {
    size_t held = fread(scan->text, 1, 3, file);
    if (memcmp(scan->text, "\xef\xbb\xbf", 3) == 0)
        held = 0;
    for (size_t added; (added = fread(scan->text + held, 1, CHUNK_BYTES - held, file)) > 0;) {
        char *start = scan->text, *end = start + held + added;
        for (char *stop; (stop = memchr(start, '\n', (size_t)(end - start))); start = stop + 1)
            deliver(scan, start, stop, true, reader, context);
        held = (size_t)(end - start);
        memmove(scan->text, start, held);
        /* What has come of a line that is too long gives way to something that no line starts with. */
        if (held == CHUNK_BYTES) {
            scan->text[0] = '?';
            held = 1;
        }
    }
    deliver(scan, scan->text, scan->text + held, false, reader, context);
}

olk_status lines_read(const char *name, line_reader *reader, void *context, olk_error *error) {
    FILE *file = fopen(name, "re");
    scanner *scan = file ? calloc(1, sizeof *scan) : NULL;
    if (scan)
        read_all(file, scan, reader, context);
    olk_status status = scan && !ferror(file) ? OLK_OK : file_error(error, "read", name);
    free(scan);
    if (file)
        fclose(file);
    return status;
}
