#include "train/metrics/metrics_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "train/events.h"
#include "util/files.h"

enum {
    LINES_TO_SEARCH = 100
};

typedef struct line_reader {
    FILE *file;
    char *text;
    size_t room, length;
    json_t *record; /* NULL unless the line is whole JSON */
} line_reader;

static line_reader open_lines(const char *name) {
    return (line_reader){.file = is_regular_file(name) ? fopen(name, "re") : NULL};
}

static bool next_line(line_reader *lines) {
    json_decref(lines->record);
    ssize_t length = lines->file ? getline(&lines->text, &lines->room, lines->file) : -1;
    lines->length = length > 0 ? (size_t)length : 0;
    lines->record = length > 0 ? json_loadb(lines->text, lines->length, 0, NULL) : NULL;
    return length > 0;
}

static void close_lines(line_reader *lines) {
    json_decref(lines->record);
    free(lines->text);
    if (lines->file)
        fclose(lines->file);
}

static bool starts_like(const line_reader *line, const char *start) {
    return strncmp(line->text, start, olk_min_size(strlen(start), line->length)) == 0;
}

/* A kill can leave half of a line, and a power cut zeros. */
static bool is_remnant(const line_reader *line) {
    return !line->record &&
           (line->text[0] == '\0' || starts_like(line, "{\"step\": ") || starts_like(line, "{\"event\": \""));
}

static bool is_run_line(const json_t *record) {
    static const char *const events[] = {"eval", "skipped", "saved", "resumed", "recovered", "warning"};
    const char *event = json_string_value(json_object_get(record, "event"));
    bool known = json_object_get(record, "tokens_per_s") && json_object_get(record, "peak_bytes");
    for (int i = 0; event && i < COUNT_OF(events); i++)
        known |= strcmp(event, events[i]) == 0;
    return known && json_is_integer(json_object_get(record, "step"));
}

bool metrics_are_ours(const char *name) {
    line_reader lines = open_lines(name);
    bool has_ours = false, has_others = !lines.file;
    for (int i = 0; i < LINES_TO_SEARCH && !has_ours && next_line(&lines); i++) {
        has_ours = is_run_line(lines.record);
        has_others |= !is_remnant(&lines) || lines.text[lines.length - 1] == '\n';
    }
    close_lines(&lines);
    return has_ours || !has_others;
}

/* A validation that the checkpoint does not know of is done again. */
static bool stays(const line_reader *line, const trainer_state *state) {
    if (!is_run_line(line->record))
        return !is_remnant(line);
    int64_t step = json_integer_value(json_object_get(line->record, "step"));
    bool repeats =
        json_object_get(line->record, "val_loss") && step == state->step && state->validated_step != step;
    return step <= state->step && !repeats;
}

void metrics_replay(const char *name, const trainer_state *state, tensorboard *board) {
    line_reader lines = open_lines(name);
    while (next_line(&lines))
        if (is_run_line(lines.record) && stays(&lines, state))
            tensorboard_add(board, lines.record);
    close_lines(&lines);
}

typedef struct rewinding {
    const char *name;
    const trainer_state *state;
} rewinding;

static olk_status copy_what_stays(FILE *to, void *context, olk_error *error) {
    const rewinding *work = context;
    line_reader lines = open_lines(work->name);
    while (!ferror(to) && next_line(&lines))
        if (stays(&lines, work->state) && fwrite(lines.text, lines.length, 1, to) == 1 &&
            lines.text[lines.length - 1] != '\n')
            fputc('\n', to);
    olk_status status = lines.file && (ferror(to) || feof(lines.file))
                            ? OLK_OK
                            : olk_error_from_errno(error, "read", work->name);
    close_lines(&lines);
    return status;
}

/* This needs no room on the disk, but leaves any line that should go and has one after it that stays. */
static bool truncate_tail(const char *name, const trainer_state *state) {
    line_reader lines = open_lines(name);
    off_t end = 0;
    while (next_line(&lines))
        if (stays(&lines, state))
            end = ftello(lines.file);
    bool read_all = lines.file && feof(lines.file);
    close_lines(&lines);
    return read_all && truncate(name, end) == 0;
}

void metrics_rewind(const char *name, const trainer_state *state) {
    olk_error error;
    if (is_regular_file(name) &&
        olk_file_replace(name, NULL, copy_what_stays, &(rewinding){name, state}, &error) != OLK_OK)
        log_warning("%s may have %s steps twice: %s", name, truncate_tail(name, state) ? "a few" : "many",
                    error.message);
}
