#include "train/metrics/log_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/fs/path.h"
#include "train/events.h"
#include "util/clock.h"
#include "util/values.h"

enum {
    MAX_BYTES = 16 << 20, /* some 40,000 steps */
    BYTES_BETWEEN_FLUSHES = 64 << 10
};

struct log_file {
    olk_path name;
    int descriptor; /* -1 until it could be opened */
    bool has_lines;
    /* The records since the last sync, which a failed sync may have lost. */
    char *bytes;
    size_t size, room, written;
    off_t start; /* where they begin in the file */
    int64_t lost;
    int trouble; /* the last failure's errno, or 0 if there has been none */
};

static void note_trouble(log_file *log, const char *action) {
    int code = errno;
    if (!log->trouble)
        log_warning("cannot %s %s: %s; the run goes on, and tries again", action, log->name.text,
                    strerror(code));
    log->trouble = code;
}

static bool open_file(log_file *log) {
    if (log->descriptor < 0) {
        log->descriptor = open(log->name.text, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
        log->start = log->descriptor < 0 ? 0 : lseek(log->descriptor, 0, SEEK_END);
    }
    return log->descriptor >= 0;
}

log_file *log_file_open(const char *name, log_kind kind) {
    log_file *log = malloc(sizeof *log);
    if (!log) {
        log_warning("the host has no memory left to write %s", name);
        return NULL;
    }
    *log = (log_file){.descriptor = -1, .has_lines = kind == LOG_OF_LINES};
    snprintf(log->name.text, sizeof log->name.text, "%s", name);
    if (!open_file(log))
        note_trouble(log, "open");
    return log;
}

void log_file_flush(log_file *log) {
    while (log && log->written < log->size) {
        ssize_t bytes =
            open_file(log) ? write(log->descriptor, log->bytes + log->written, log->size - log->written) : -1;
        if (bytes > 0) {
            log->written += (size_t)bytes;
        } else if (errno != EINTR) {
            note_trouble(log, "write");
            return;
        }
    }
}

/* Of the bytes that were written, those that are not the start of an unfinished line. */
static size_t whole_bytes(const log_file *log) {
    if (!log->has_lines || log->written == 0)
        return log->written;
    const char *end = memrchr(log->bytes, '\n', log->written);
    return end ? (size_t)(end + 1 - log->bytes) : 0;
}

static void forget_written(log_file *log) {
    size_t whole = whole_bytes(log);
    if (whole == 0)
        return;
    memmove(log->bytes, log->bytes + whole, log->size - whole);
    log->start += (off_t)whole;
    log->size -= whole;
    log->written -= whole;
}

static bool make_room(log_file *log, size_t size) {
    if (log->size + size > MAX_BYTES)
        forget_written(log);
    size_t needed = log->size + size;
    if (needed <= log->room)
        return true;
    size_t room = 2 * needed < MAX_BYTES ? 2 * needed : MAX_BYTES;
    char *bytes = needed <= room ? realloc(log->bytes, room) : NULL;
    if (bytes) {
        log->bytes = bytes;
        log->room = room;
    }
    return bytes != NULL;
}

void log_file_add(log_file *log, const void *bytes, size_t size) {
    if (!log)
        return;
    if (log->size - log->written > BYTES_BETWEEN_FLUSHES)
        log_file_flush(log);
    if (bytes && make_room(log, size)) {
        memcpy(log->bytes + log->size, bytes, size);
        log->size += size;
    } else {
        log->lost++;
    }
}

/* Takes back what was written after its first `kept` bytes, unless someone else has changed the file. */
static void unwrite(log_file *log, size_t kept) {
    struct stat about;
    if (fstat(log->descriptor, &about) == 0 && about.st_size <= log->start + (off_t)log->written &&
        about.st_size >= log->start + (off_t)kept &&
        ftruncate(log->descriptor, log->start + (off_t)kept) == 0)
        log->written = kept;
}

/* EINVAL is a device, such as /dev/null. */
static bool write_and_sync(log_file *log) {
    log_file_flush(log);
    if (log->written > 0 && fsync(log->descriptor) != 0 && errno != EINVAL) {
        note_trouble(log, "sync");
        unwrite(log, 0);
        log_file_flush(log);
        return false;
    }
    forget_written(log);
    return log->size == 0;
}

void log_file_sync(log_file *log) {
    if (log)
        write_and_sync(log);
}

static void warn_of_loss(const log_file *log) {
    int64_t lost = log->lost;
    for (size_t i = log->written; log->has_lines && i < log->size; i++)
        if (log->bytes[i] == '\n')
            lost++;
    const char *reason = strerror(log->trouble ? log->trouble : ENOMEM);
    if (log->has_lines && lost > 0)
        log_warning("%s lacks %s: %s", log->name.text, format_counted(lost, "line").text, reason);
    else if (lost > 0 || log->written < log->size)
        log_warning("%s is not whole: %s", log->name.text, reason);
}

void log_file_close(log_file *log, double seconds) {
    if (!log)
        return;
    double deadline = clock_seconds() + seconds;
    while (!write_and_sync(log) && pause_until(deadline, NULL))
        continue;
    if (whole_bytes(log) < log->written)
        unwrite(log, whole_bytes(log));
    warn_of_loss(log);
    if (log->descriptor >= 0)
        close(log->descriptor);
    free(log->bytes);
    free(log);
}
