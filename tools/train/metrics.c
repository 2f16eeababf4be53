#include "tools/train/metrics.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/train/files.h"

/* A validation that the checkpoint does not know of is done again. */
static bool keep(const char *line, size_t length, const run_position *position, tensorboard *board) {
    json_t *record = json_loadb(line, length, 0, NULL);
    int64_t step = json_integer_value(json_object_get(record, "step"));
    bool repeats =
        json_object_get(record, "val_loss") && step == position->step && position->validated_step != step;
    bool kept = record && line[length - 1] == '\n' && step <= position->step && !repeats;
    if (kept)
        tensorboard_add(board, record);
    json_decref(record);
    return kept;
}

static bool copy_kept(FILE *from, FILE *to, const run_position *position, tensorboard *board, olk_job *job) {
    char *line = NULL;
    size_t room = 0;
    bool written = true;
    for (ssize_t length; written && (length = getline(&line, &room, from)) > 0; olk_report_progress(job))
        written = !keep(line, (size_t)length, position, board) || fputs(line, to) != EOF;
    free(line);
    return written && feof(from) && fflush(to) == 0 && fsync(fileno(to)) == 0;
}

olk_status metrics_rewind(const char *name, const run_position *position, tensorboard *board, olk_job *job,
                          olk_error *error) {
    FILE *from = fopen(name, "re");
    if (!from)
        return errno == ENOENT ? OLK_OK : file_error(error, "read", name);
    path fresh;
    snprintf(fresh.text, sizeof fresh.text, "%s.new", name);
    FILE *to = fopen(fresh.text, "we");
    olk_status status =
        to && copy_kept(from, to, position, board, job) ? OLK_OK : file_error(error, "write", fresh.text);
    fclose(from);
    if (to && fclose(to) != 0 && status == OLK_OK)
        status = file_error(error, "write", fresh.text);
    if (status == OLK_OK && rename(fresh.text, name) != 0)
        status = file_error(error, "replace", name);
    if (status != OLK_OK)
        remove(fresh.text);
    return status;
}
