/* `oarlock tokenize`: a text file's ids, as a .npy. */
#include <fnmatch.h>
#include <ftw.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/common/console.h"
#include "tools/cli/common/startup.h"
#include "tools/cli/data/cut_files.h"
#include "tools/cli/data/file_search.h"
#include "tools/cli/data/reading.h"
#include "tools/cli/train/failure.h"
#include "util/values.h"

/* Beside --out, so that a run which was killed goes on from where it was. */
#define CACHE_ENDING ".oarlock-cache"

typedef struct tokenizing {
    char *model, *out;
    path_list data;
    file_search search;
    bool keep_line_ends;
    double timeout;
    char cache[PATH_MAX]; /* "" until the work starts */
    olk_dataset_info found;
} tokenizing;

static olk_status read_options(tokenizing *to, int count, const char **words, bool *helped,
                               olk_error *error) {
    const option table[] = {
        {"model", "DIR", "a folder that has a tokenizer.json, or that file", .path = &to->model},
        {"data", "FILE", "text in UTF-8; no special tokens are added to it", .files = &to->data},
        {"out", "FILE.npy", "for the ids; all ranks must see its folder", .path = &to->out},
        keep_line_ends_option(&to->keep_line_ends),
        timeout_option(&to->timeout),
    };
    olk_status status = options_parse(
        table, COUNT_OF(table), "[mpirun -np RANKS] oarlock tokenize --model DIR --data FILE --out FILE.npy",
        count, words, helped, error);
    if (status != OLK_OK || *helped)
        return status;
    if (!to->model || to->data.count == 0 || !to->out)
        return olk_error_set(error, OLK_ERROR_ARGUMENT,
                             "--%s is missing; 'oarlock tokenize --help' lists the options",
                             !to->model ? "model"
                             : !to->out ? "out"
                                        : "data");
    if (strlen(to->out) + sizeof CACHE_ENDING > sizeof to->cache)
        return olk_error_set(error, OLK_ERROR_ARGUMENT, "--out is too long a path for the system");
    return OLK_OK;
}

static olk_status find_file(tokenizing *run, olk_job *meeting, olk_error *error) {
    run->search = (file_search){"--data", .progress = olk_job_progress(meeting)};
    olk_status status = file_search_run(&run->search, &run->data, error);
    if (status == OLK_OK && run->data.count > 1)
        return olk_error_set(
            error, OLK_ERROR_ARGUMENT,
            "--data names %d files, and a .npy holds one: tokenize each, as train takes many",
            run->data.count);
    return status;
}

static olk_status compare_tokenizers(uint64_t fingerprint, olk_job *meeting, olk_error *error) {
    json_t *settings = json_pack("{so}", "the fingerprint of tokenizer.json and the files beside it",
                                 json_sprintf("%016" PRIx64, fingerprint));
    olk_status status = meeting_compare(meeting, settings, error);
    json_decref(settings);
    return status;
}

static olk_status write_ids(tokenizing *run, olk_job *meeting, olk_error *error) {
    char folder[PATH_MAX];
    olk_tokenizer *tokenizer = olk_lm_find_folder(run->model, folder, sizeof folder, error) == OLK_OK
                                   ? olk_tokenizer_open(folder, error)
                                   : NULL;
    if (!tokenizer)
        return error->kind;
    olk_tokenizer_info about = OLK_TOKENIZER_INFO_INIT;
    olk_tokenizer_describe(tokenizer, &about);
    if (compare_tokenizers(about.fingerprint, meeting, error) != OLK_OK) {
        olk_tokenizer_close(tokenizer);
        return error->kind;
    }
    snprintf(run->cache, sizeof run->cache, "%s" CACHE_ENDING, run->out);
    olk_dataset_options options = reading_options(meeting);
    options.tokenizer = tokenizer;
    options.vocabulary = about.vocabulary;
    options.keep_line_ends = run->keep_line_ends;
    options.cache = run->cache;
    cut_files_watch();
    olk_status status = olk_dataset_write_npy(run->data.paths[0], run->out, &options, &run->found, error);
    status = cut_files_check(status, error);
    olk_tokenizer_close(tokenizer);
    return status;
}

static int remove_entry(const char *name, const struct stat *about, int kind, struct FTW *place) {
    (void)about;
    /* A cache file, or a draft of one in partial/. */
    if (kind == FTW_DP)
        rmdir(name);
    else if (fnmatch("+([0-9a-f])@(.tokens|-*)", name + place->base, FNM_EXTMATCH) == 0)
        unlink(name);
    return 0;
}

/* All of the work is done in the meeting, since it needs no device. */
static exit_status tokenize(tokenizing *run, world place, const olk_error *bad_options) {
    olk_error error, failure;
    olk_job *meeting = startup_begin(run->timeout, &error);
    exit_status status = STATUS_JOB_FAILED;
    if (meeting) {
        startup_findings findings = {.failure = bad_options};
        if (!bad_options &&
            (find_file(run, meeting, &failure) != OLK_OK || write_ids(run, meeting, &failure) != OLK_OK))
            findings.failure = &failure;
        status = startup_agree(meeting, &findings, &error);
    }
    if (status == STATUS_JOB_FAILED) {
        failure_reporter reporter = {.output = &(train_output){0}, .place = place};
        return failure_report(&reporter, &error);
    }
    if (place.rank == 0 && run->cache[0])
        nftw(run->cache, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    if (status == STATUS_DONE) {
        file_search_print_skipped(&run->search);
        reading_print_notes(run->data.paths[0], &run->found);
        reading_warn_of_dropped_bytes(run->data.paths[0], run->found.dropped_bytes);
        console_result("%s in %s", format_counted(run->found.tokens, "token").text, run->out);
    }
    return status;
}

exit_status tokenize_command(world place, int count, const char **words) {
    tokenizing run = {.found = OLK_DATASET_INFO_INIT};
    olk_error error;
    bool helped = false;
    bool parsed = read_options(&run, count, words, &helped, &error) == OLK_OK;
    exit_status status = helped ? STATUS_DONE : tokenize(&run, place, parsed ? NULL : &error);
    free(run.model);
    free(run.out);
    path_list_free(&run.data);
    file_search_free(&run.search);
    return status;
}
