/* The ranks' meeting before any device is started or any file written, at which they all go on or all stop.
 */
#ifndef OLK_TOOLS_STARTUP_H
#define OLK_TOOLS_STARTUP_H

#include <jansson.h>

#include "oarlock.h"
#include "tools/command.h"

/* What one rank made of its options and input. */
typedef struct startup_findings {
    const olk_error *failure; /* NULL if all is well, and only then is the rest read */
    json_t *settings;         /* an object that must be equal on all ranks */
    const char *out;          /* a folder, perhaps not yet there, that rank 0 can write and all can see */
} startup_findings;

/* Returns STATUS_DONE, or prints the one cause and returns another status on every rank. Collective. */
exit_status startup_agree(const startup_findings *findings);

#endif
