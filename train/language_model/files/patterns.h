/* The files that a pattern matches. The syntax is the shell's, in which ** stands for any depth of folders.
 */
#ifndef OLK_TRAIN_LANGUAGE_MODEL_FILES_PATTERNS_H
#define OLK_TRAIN_LANGUAGE_MODEL_FILES_PATTERNS_H

#include "train/language_model/files/own_files.h"
#include "util/path_list.h"
#include "util/values.h"

/* Why a file or folder that an option's words lead to is not read. */
typedef enum skip_reason {
    SKIP_HIDDEN,
    SKIP_BROKEN_LINK, /* where a folder could have been */
    SKIP_OWN,
    SKIP_LOG,
    SKIP_REPEATED,
    SKIP_HELD_OUT,
    SKIP_REASONS
} skip_reason;

/* The search for one option's files. file_search.h runs it. */
typedef struct file_search {
    short_text option; /* as messages spell it */
    path_list words;   /* the option's, which stay the caller's */
    own_places own;
    olk_progress progress;
    path_list files; /* that were found */
    path_list skipped[SKIP_REASONS];
} file_search;

/* Adds to `found` the matches of a pattern inside `folder`, which is "" or ends in a slash. They are sorted
 * by bytes, and may be folders too. A folder that cannot be read is an error. */
olk_status pattern_match(file_search *search, const char *folder, const char *pattern, path_list *found,
                         olk_error *error);

/* Gives the paths from `first` that order. */
void pattern_sort(path_list *found, int first);

#endif
