/* olk_trainer_tokenize: a text file's token ids, as a .npy. It needs no device, so all of the work is done in
 * the preflight job. */
#include <fnmatch.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/fs/path.h"
#include "train/events.h"
#include "train/language_model/data_summary.h"
#include "train/language_model/files/file_search.h"
#include "train/language_model/files/own_files.h"
#include "train/language_model/files/patterns.h"
#include "train/language_model/files/truncation.h"
#include "train/language_model/language_model.h"
#include "train/language_model/text_format.h"
#include "train/run.h"
#include "train/startup.h"
#include "util/preflight.h"

/* The cache lies beside the result, so that a run which was killed goes on from where it was. */
#define CACHE_SUFFIX ".oarlock-cache"

static olk_path cache_of(const train_run *run) {
    olk_path cache;
    snprintf(cache.text, sizeof cache.text, "%s" CACHE_SUFFIX, run->given.out);
    return cache;
}

static olk_status check_options(const train_run *run, olk_error *error) {
    const train_options *given = &run->given;
    if (!given->model)
        return option_error(error, OLK_ERROR_ARGUMENT,
                            "{model} is missing: name a folder that has a tokenizer.json");
    if (!given->out || !run->trainer->options.texts[OPTION_out])
        return option_error(error, OLK_ERROR_ARGUMENT, "{out} is missing: name the .npy file to write");
    if (given->data.count == 0)
        return option_error(error, OLK_ERROR_ARGUMENT, "{data} is missing: name the text file");
    if (strlen(given->out) + sizeof CACHE_SUFFIX > PATH_MAX)
        return option_error(error, OLK_ERROR_ARGUMENT, "{out} is too long a path for the system");
    return OLK_OK;
}

static olk_status find_file(train_run *run, olk_job *preflight, olk_error *error) {
    file_search *search = &run->lm->data_search;
    *search = file_search_for("{data}", run->given.data, (own_places){0}, olk_job_progress(preflight));
    if (file_search_run(search, error) != OLK_OK)
        return error->kind;
    if (search->files.count > 1)
        return option_error(error, OLK_ERROR_ARGUMENT,
                            "{data} names %d files, and a .npy holds one: tokenize each, as train takes many",
                            search->files.count);
    return OLK_OK;
}

static olk_status open_tokenizer(train_run *run, olk_job *preflight, olk_tokenizer_info *info,
                                 olk_error *error) {
    olk_path folder;
    if (olk_lm_find_folder(run->given.model, folder.text, sizeof folder.text, error) != OLK_OK)
        return error->kind;
    run->lm->text.tokenizer = olk_tokenizer_open(folder.text, error);
    if (!run->lm->text.tokenizer)
        return error->kind;
    olk_tokenizer_describe(run->lm->text.tokenizer, info);
    json_t *settings = json_pack("{ss}", "the fingerprint of tokenizer.json and the files beside it",
                                 format_fingerprint(info->fingerprint).text);
    olk_status status = preflight_compare(preflight, settings, error);
    json_decref(settings);
    return status;
}

static olk_status write_ids(train_run *run, olk_job *preflight, olk_error *error) {
    olk_tokenizer_info tokenizer = OLK_TOKENIZER_INFO_INIT;
    if (find_file(run, preflight, error) != OLK_OK)
        return error->kind;
    if (open_tokenizer(run, preflight, &tokenizer, error) != OLK_OK)
        return error->kind;
    olk_path cache = cache_of(run);
    olk_dataset_options options = dataset_options_for(preflight, &run->lm->reading);
    options.tokenizer = run->lm->text.tokenizer;
    options.vocabulary = tokenizer.vocabulary;
    options.keep_line_ends = run->config.keep_line_ends;
    options.cache = cache.text;
    run->lm->tokenized = (olk_dataset_info)OLK_DATASET_INFO_INIT;
    truncation_watch(run);
    olk_status status = olk_dataset_write_npy(run->lm->data_search.files.paths[0], run->given.out, &options,
                                              &run->lm->tokenized, error);
    return truncation_check(run, status, error);
}

/* Removes a folder, a cache file, or a draft of one. */
static int remove_entry(const char *name, const struct stat *about, int kind, struct FTW *place) {
    (void)about;
    if (kind == FTW_DP)
        rmdir(name);
    else if (fnmatch("+([0-9a-f])@(.tokens|-*)", name + place->base, FNM_EXTMATCH) == 0)
        unlink(name);
    return 0;
}

olk_run_outcome action_tokenize(train_run *run) {
    if (run->bad_options.kind == OLK_OK)
        check_options(run, &run->bad_options);
    run->config.threads = 1;
    olk_run_outcome outcome = startup_preflight(run, write_ids);
    const olk_dataset_info *found = &run->lm->tokenized;
    bool has_begun = found->size > 0;
    if (outcome != OLK_RUN_FAILED && has_begun && run_is_rank_0(run))
        nftw(cache_of(run).text, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    if (outcome != OLK_RUN_FINISHED)
        return outcome;
    file_search_log_skipped(&run->lm->data_search);
    data_summary_warn_of_reading(run->lm->data_search.files.paths[0], found);
    log_result("%s in %s", format_counted(found->tokens, "token").text, run->given.out);
    return OLK_RUN_FINISHED;
}
