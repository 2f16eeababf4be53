/* From the words of --data or --val-data to the files that are read, each once. */
#ifndef OLK_TOOLS_CLI_DATA_FILE_SEARCH_H
#define OLK_TOOLS_CLI_DATA_FILE_SEARCH_H

#include "tools/cli/data/patterns.h"

/* Moves the words from `files` to the search, and puts their files there. The caller frees the search and the
 * files after a failure too. Local. */
olk_status file_search_run(file_search *search, path_list *files, olk_error *error);
void file_search_free(file_search *search);

/* Says what was skipped, and why. */
void file_search_print_skipped(const file_search *search);

/* Whether a word is a pattern. A file that is really called "part[1].txt" is none. */
bool is_pattern(const char *word);

#endif
