/* Opening data reads mapped files, where one that another program cuts meanwhile would raise SIGBUS. A
 * library leaves signals alone, so the command turns that into an error. */
#ifndef OLK_TOOLS_CLI_DATA_CUT_FILES_H
#define OLK_TOOLS_CLI_DATA_CUT_FILES_H

#include "oarlock.h"

/* Between these two, what a file has lost reads as zeros. */
void cut_files_watch(void);
/* Returns `status`, that of the opening; or an error if that succeeded, and yet read any such zeros. */
olk_status cut_files_check(olk_status status, olk_error *error);

#endif
