/* The files that runs write, which a wide pattern would otherwise turn into data. */
#ifndef OLK_TRAIN_LANGUAGE_MODEL_FILES_OWN_FILES_H
#define OLK_TRAIN_LANGUAGE_MODEL_FILES_OWN_FILES_H

#include <stdbool.h>

/* Where this run writes. Each may be NULL. */
typedef struct own_places {
    const char *out, *cache, *trace;
} own_places;

/* Whether this run, or another in an output folder of its own, writes the file or folder. */
bool own_files_include(const own_places *places, const char *name);

#endif
