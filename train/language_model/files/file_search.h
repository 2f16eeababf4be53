/* From the words of `data` or `val_data` to the files that are read, each once. */
#ifndef OLK_TRAIN_LANGUAGE_MODEL_FILES_FILE_SEARCH_H
#define OLK_TRAIN_LANGUAGE_MODEL_FILES_FILE_SEARCH_H

#include "train/language_model/files/own_files.h"
#include "train/language_model/files/patterns.h"
#include "util/path_list.h"

/* `option` is the option's name in braces. */
file_search file_search_for(const char *option, path_list words, own_places own, olk_progress progress);

/* Fills search->files. The caller frees the search after a failure too. Local. */
olk_status file_search_run(file_search *search, olk_error *error);
void file_search_free(file_search *search);

/* Says what was skipped, and why. */
void file_search_log_skipped(const file_search *search);

/* Whether a word is a pattern. A file that is really called "part[1].txt" is none. */
bool is_pattern(const char *word);

#endif
