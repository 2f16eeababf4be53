/* The files that runs write, which a wide pattern would otherwise turn into data. */
#ifndef OLK_TOOLS_CLI_DATA_OWN_FILES_H
#define OLK_TOOLS_CLI_DATA_OWN_FILES_H

#include "runtime/fs/path.h"
#include <stdbool.h>

/* Where this run writes. Each may be NULL. */
typedef struct own_places {
    const char *out, *cache, *trace;
} own_places;

/* Whether this run, or another in the folder of its own --out, writes the file or folder. */
bool own_files_include(const own_places *places, const char *name);

#endif
