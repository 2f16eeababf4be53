/* Creates the trace file, writes one rank's region of it, and compacts it at the end. */
#include "runtime/trace/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <utf8proc.h>

#include "oarlock/files.h"
#include "runtime/core/error.h"
#include "runtime/core/progress.h"

/* Every other event starts with a comma, so this one must come first. Viewers ignore metadata that they do
 * not know. */
#define HEADER                                                                                               \
    OLK_TRACE_SIGNATURE "\"ph\":\"M\",\"pid\":0,\"tid\":0,\"args\":{\"unix_microseconds\":%" PRId64 "}}"
#define TRAILER "\n]}\n"
#define LONGEST_CHARACTER 4

/* The cells of a region, in order. */
enum {
    HEADER_CELL, /* empty except in rank 0's region */
    NAMES_CELL,
    OPEN_SPANS_CELL, /* rewritten by each flush */
    FIRST_RING_CELL
};

bool olk_trace_cell_add(olk_trace_cell *cell, const char *format, ...) {
    size_t start = cell->used + 2;
    if (start >= sizeof cell->text)
        return false;
    va_list arguments;
    va_start(arguments, format);
    size_t end = start + (size_t)vsnprintf(cell->text + start, sizeof cell->text - start, format, arguments);
    va_end(arguments);
    if (end >= sizeof cell->text)
        return false;
    cell->text[cell->used] = ',';
    cell->text[cell->used + 1] = '\n';
    cell->used = end;
    return true;
}

/* Some versions of Perfetto refuse a whole file if it has one \u escape or control character. */
void olk_trace_escape(char *to, size_t size, const char *bytes) {
    size_t used = 0;
    while (*bytes && used + LONGEST_CHARACTER < size) {
        utf8proc_int32_t point;
        utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)bytes, -1, &point);
        if (length < 1) {
            length = 1;
            point = 0xfffd;
        }
        if (point == '"' || point == '\\' || point == '\n') {
            to[used++] = '\\';
            point = point == '\n' ? 'n' : point;
        } else if (point < ' ' || point == 0x7f) {
            point = ' ';
        }
        used += (size_t)utf8proc_encode_char(point, (utf8proc_uint8_t *)to + used);
        bytes += length;
    }
    to[used] = '\0';
}

static olk_trace_cell header_of(int64_t stamp) {
    olk_trace_cell header;
    header.used = (size_t)snprintf(header.text, sizeof header.text, HEADER, stamp);
    return header;
}

static bool begins_with(int descriptor, const char *text) {
    char found[OLK_TRACE_CELL_BYTES];
    size_t length = strlen(text);
    return pread(descriptor, found, length, 0) == (ssize_t)length && memcmp(found, text, length) == 0;
}

static bool write_at(int descriptor, const char *bytes, size_t count, int64_t offset) {
    while (count > 0) {
        ssize_t written = pwrite(descriptor, bytes, count, offset);
        if (written < 0 && errno == EINTR)
            continue;
        if (written < 0)
            return false;
        bytes += written;
        offset += written;
        count -= (size_t)written;
    }
    return true;
}

static olk_status check_replaceable(int descriptor, const char *path, olk_error *error) {
    struct stat about;
    if (fstat(descriptor, &about) == 0 && S_ISREG(about.st_mode) &&
        (about.st_size == 0 || begins_with(descriptor, OLK_TRACE_SIGNATURE)))
        return OLK_OK;
    return olk_error_set(error, OLK_ERROR_ARGUMENT,
                         "%.900s is there already and is not a trace: name another file", path);
}

olk_status olk_trace_file_check(const char *path, olk_error *error) {
    if (access(path, F_OK) != 0)
        return OLK_OK;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    olk_status status = check_replaceable(descriptor, path, error);
    if (descriptor >= 0)
        close(descriptor);
    return status;
}

olk_status olk_trace_file_create(const char *path, int64_t *stamp, olk_error *error) {
    int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
    if (descriptor < 0) {
        olk_error_from_errno(error, "create the trace", path);
        bool is_full = error->code == ENOSPC || error->code == EDQUOT;
        error->kind = is_full ? OLK_ERROR_IO : OLK_ERROR_ARGUMENT;
        return error->kind;
    }
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *stamp = now.tv_sec * INT64_C(1000000) + now.tv_nsec / 1000;
    olk_trace_cell header = header_of(*stamp);
    olk_status status = check_replaceable(descriptor, path, error);
    if (status == OLK_OK &&
        (ftruncate(descriptor, 0) != 0 || !write_at(descriptor, header.text, header.used, 0)))
        status = olk_error_from_errno(error, "write", path);
    if (close(descriptor) != 0 && status == OLK_OK)
        status = olk_error_from_errno(error, "write", path);
    return status;
}

static void note_failure(olk_trace_file *file, const char *action) {
    if (file->error.kind == OLK_OK)
        olk_error_from_errno(&file->error, action, file->path);
}

static void write_in_region(olk_trace_file *file, const char *bytes, size_t count, int64_t offset) {
    if (file->descriptor >= 0 && file->error.kind == OLK_OK &&
        !write_at(file->descriptor, bytes, count, file->region + offset))
        note_failure(file, "write");
}

static void write_cell(olk_trace_file *file, const olk_trace_cell *cell, int64_t index) {
    /* The buffer is aligned, so that a fault on a second page cannot split the kernel's copy of it. */
    _Alignas(OLK_TRACE_CELL_BYTES) char page[OLK_TRACE_CELL_BYTES];
    memcpy(page, cell->text, cell->used);
    memset(page + cell->used, ' ', sizeof page - cell->used);
    write_in_region(file, page, sizeof page, index * OLK_TRACE_CELL_BYTES);
}

static void fill_region(olk_trace_file *file, olk_progress progress) {
    char spaces[OLK_TRACE_REGION_UNIT];
    memset(spaces, ' ', sizeof spaces);
    /* The other ranks may still be reading the header. */
    size_t kept = file->region == 0 ? header_of(file->stamp).used : 0;
    for (int64_t offset = 0; offset < file->region_bytes; offset += OLK_TRACE_REGION_UNIT, kept = 0) {
        write_in_region(file, spaces, sizeof spaces - kept, offset + (int64_t)kept);
        olk_progress_report(progress);
    }
}

olk_status olk_trace_file_open(olk_trace_file *file, const char *path, int64_t stamp, int rank, int ranks,
                               int64_t region_bytes, const olk_trace_cell *names, olk_progress progress) {
    *file = (olk_trace_file){.path = realpath(path, NULL),
                             .descriptor = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK),
                             .stamp = stamp,
                             .region = rank * region_bytes,
                             .region_bytes = region_bytes};
    if (!file->path || file->descriptor < 0 || !begins_with(file->descriptor, header_of(stamp).text))
        return olk_error_set(&file->error, OLK_ERROR_ARGUMENT,
                             "rank %d cannot open the trace that rank 0 made at %.900s: name a file that all "
                             "ranks see and can write",
                             rank, path);
    fill_region(file, progress);
    write_cell(file, names, NAMES_CELL);
    if (rank == ranks - 1)
        write_in_region(file, TRAILER, strlen(TRAILER), region_bytes);
    /* A network file system may delay all of these writes, and with them the error for a full disk. */
    if (fdatasync(file->descriptor) != 0)
        note_failure(file, "write");
    return file->error.kind;
}

static int64_t ring_cells(const olk_trace_file *file) {
    return file->region_bytes / OLK_TRACE_CELL_BYTES - FIRST_RING_CELL;
}

static void write_current(olk_trace_file *file) {
    write_cell(file, &file->current, FIRST_RING_CELL + file->cells_filled % ring_cells(file));
}

void olk_trace_file_add(olk_trace_file *file, olk_trace_cell *events) {
    if (file->current.used + events->used > sizeof file->current.text) {
        write_current(file);
        file->cells_filled++;
        file->current.used = 0;
    }
    memcpy(file->current.text + file->current.used, events->text, events->used);
    file->current.used += events->used;
    events->used = 0;
}

void olk_trace_file_flush(olk_trace_file *file, olk_trace_cell *open_spans) {
    if (file->cells_filled >= ring_cells(file))
        olk_trace_cell_add(open_spans,
                           "{\"name\":\"process_labels\",\"ph\":\"M\",\"pid\":%" PRId64
                           ",\"tid\":0,\"args\":{\"labels\":\"only the newest events\"}}",
                           file->region / file->region_bytes);
    write_cell(file, open_spans, OPEN_SPANS_CELL);
    write_current(file);
}

void olk_trace_file_close(olk_trace_file *file) {
    if (file->descriptor >= 0 && close(file->descriptor) != 0)
        note_failure(file, "write");
    file->descriptor = -1;
}

typedef struct compaction {
    const char *path;
    FILE *from;
    olk_progress progress;
} compaction;

static olk_status copy_without_spaces(FILE *to, void *context, olk_error *error) {
    const compaction *work = context;
    char cell[OLK_TRACE_CELL_BYTES];
    while (!ferror(to)) {
        size_t used = fread(cell, 1, sizeof cell, work->from);
        if (used == 0)
            break;
        while (used > 0 && cell[used - 1] == ' ')
            used--;
        fwrite(cell, 1, used, to);
        olk_progress_report(work->progress);
    }
    return ferror(work->from) ? olk_error_from_errno(error, "read", work->path) : OLK_OK;
}

/* A file that has been moved or replaced in the meantime is left alone. */
void olk_trace_file_compact(olk_trace_file *file, olk_progress progress) {
    compaction work = {file->path, fopen(file->path, "re"), progress};
    if (!work.from)
        return;
    olk_error error;
    if (begins_with(fileno(work.from), header_of(file->stamp).text) &&
        olk_file_replace(file->path, NULL, copy_without_spaces, &work, &error) != OLK_OK) {
        errno = error.code;
        note_failure(file, "take the unused room out of");
    }
    fclose(work.from);
}

void olk_trace_file_forget(olk_trace_file *file) {
    free(file->path);
    file->path = NULL;
}
