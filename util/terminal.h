/* Whether somebody is watching the command on a terminal, perhaps through a launcher. */
#ifndef OLK_UTIL_TERMINAL_H
#define OLK_UTIL_TERMINAL_H

#include <stdbool.h>
#include <sys/stat.h>

#define USUAL_TERMINAL_COLUMNS 80

/* The width of the terminal where standard error ends up, or 0 if it goes elsewhere or we cannot tell. */
int terminal_columns(void);

/* Whether standard output ends up on a terminal, or we cannot tell. */
bool terminal_may_show_results(void);

/* Whether standard output or standard error ends up in this file. */
bool terminal_is_redirected_to(const struct stat *file);

#endif
