#include "train/language_model/files/logs.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/trace/trace_file.h"
#include "util/files.h"
#include "util/terminal.h"

enum {
    SAMPLE_BYTES = 16 << 10 /* a job's script may print much before the command starts */
};

/* These may not have a line of ours yet, and other hosts cannot see that the launcher writes them. */
static const char *const job_logs[] = {"slurm-+([0-9_]).@(out|err)", "nohup.out", NULL};
static const char *const log_names[] = {"*.@(log|out|err)?(.*)", "*.[oe]+([0-9])", "log?(.txt)", NULL};

static const char *const own_lines[] = {
    "  model      *: *, * parameters, * weights", "step *[0-9]/[0-9]*  loss *",
    "trained * in *, with at most * a rank",      "stopped *, after step *; the same command* continues",
    "the run is complete, with *; raise *steps*", NULL};

/* Each starts with plain text, which rules out nearly any line for a fraction of fnmatch's cost. */
static bool is_own_line(const char *line) {
    for (const char *const *pattern = own_lines; *pattern; pattern++)
        if (strncmp(line, *pattern, strlen("step ")) == 0 && fnmatch(*pattern, line, 0) == 0)
            return true;
    return false;
}

/* A page that quotes a log has a fence or a prompt before it. A refusal alone is too like a dictionary's
 * entry. */
static bool reads_as_log(char *text, bool named_as_log) {
    if (strncmp(text, OLK_TRACE_SIGNATURE, strlen(OLK_TRACE_SIGNATURE)) == 0)
        return true;
    for (const char *line; (line = strsep(&text, "\r\n"));) {
        if (!named_as_log && (strncmp(line, "```", 3) == 0 || strncmp(line, "$ ", 2) == 0))
            return false;
        if (is_own_line(line) || (named_as_log && strncmp(line, "oarlock: ", 9) == 0))
            return true;
    }
    return false;
}

bool is_log(const char *name) {
    struct stat about;
    if (stat(name, &about) != 0 || !S_ISREG(about.st_mode))
        return false;
    const char *slash = strrchr(name, '/'), *base = slash ? slash + 1 : name;
    bool named_as_log = matches_any(log_names, base, FNM_EXTMATCH);
    /* An empty one may be `tee`'s. */
    if (terminal_is_redirected_to(&about) || matches_any(job_logs, base, FNM_EXTMATCH) ||
        (named_as_log && about.st_size == 0))
        return true;
    FILE *file = fopen(name, "re");
    if (!file)
        return false;
    char text[SAMPLE_BYTES + 1];
    text[fread(text, 1, SAMPLE_BYTES, file)] = '\0';
    fclose(file);
    return reads_as_log(text, named_as_log);
}
