/* The trace file: one JSON file in Chrome's trace format that all ranks write at once, and that stays valid
 * whenever any of them is killed.
 *
 * Each rank has a region of the file, which starts out filled with spaces. The format allows events in any
 * order, so a region is a ring buffer. It is written one cell at a time, and no event crosses from one cell
 * to the next. A cell is one page, and the kernel interrupts a killed process's write only between pages. */
#ifndef OLK_RUNTIME_TRACE_TRACE_FILE_H
#define OLK_RUNTIME_TRACE_TRACE_FILE_H

#include "oarlock/error.h"

/* How every trace begins. */
#define OLK_TRACE_SIGNATURE "{\"traceEvents\":[{\"name\":\"oarlock_trace\","

#define OLK_TRACE_CELL_BYTES 4096
/* Regions are multiples of the largest page size, so that two hosts never cache the same page. */
#define OLK_TRACE_REGION_UNIT ((int64_t)64 << 10)

typedef struct olk_trace_cell {
    size_t used;
    char text[OLK_TRACE_CELL_BYTES];
} olk_trace_cell;

/* Adds an event, formatted as by printf. Returns false if there is no room. */
bool olk_trace_cell_add(olk_trace_cell *cell, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Escapes arbitrary bytes for the inside of a JSON string, and truncates them to fit. */
void olk_trace_escape(char *to, size_t size, const char *bytes);

typedef struct olk_trace_file {
    char *path; /* absolute; NULL if there is no file */
    int descriptor;
    int64_t stamp; /* microseconds since 1970, which tell this trace from any other */
    int64_t region, region_bytes;
    int64_t cells_filled;
    olk_trace_cell current;
    olk_error error; /* from the first write that failed, after which nothing more is written */
} olk_trace_file;

/* Refuses to replace a file that is not a trace, as creating would, and changes nothing. */
olk_status olk_trace_file_check(const char *path, olk_error *error);

/* One rank creates the file. Every rank then opens it with that stamp and fills its own region, which begins
 * with the events in `names`. */
olk_status olk_trace_file_create(const char *path, int64_t *stamp, olk_error *error);
olk_status olk_trace_file_open(olk_trace_file *file, const char *path, int64_t stamp, int rank, int ranks,
                               int64_t region_bytes, const olk_trace_cell *names, olk_progress progress);

/* Moves the cell's events to the ring. */
void olk_trace_file_add(olk_trace_file *file, olk_trace_cell *events);

/* Writes what has been added. The events in `open_spans` replace those of the previous flush. */
void olk_trace_file_flush(olk_trace_file *file, olk_trace_cell *open_spans);

/* Once every rank has closed the file, one rank may compact it by removing the spaces. Every rank then
 * forgets it. */
void olk_trace_file_close(olk_trace_file *file);
void olk_trace_file_compact(olk_trace_file *file, olk_progress progress);
void olk_trace_file_forget(olk_trace_file *file);

#endif
