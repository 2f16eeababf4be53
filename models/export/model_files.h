/* Listing the files of a folder that make up its model. */
#ifndef OLK_MODELS_EXPORT_MODEL_FILES_H
#define OLK_MODELS_EXPORT_MODEL_FILES_H

#include <sys/stat.h>

#include "models/hf/sidecar_files.h"
#include "runtime/fs/permissions.h"

#define OLK_RECORD_FILE OLK_OWN_PREFIX "export.json"

typedef enum olk_file_state {
    OLK_FILE_OURS,      /* as it was written, or not yet compared */
    OLK_FILE_TRUNCATED, /* our weights, which no longer open */
    OLK_FILE_EDITED,    /* changed since, and still of use */
    OLK_FILE_DAMAGED,   /* changed since, though perhaps on purpose */
    OLK_FILE_FOREIGN
} olk_file_state;

typedef struct olk_model_file {
    char name[sizeof OLK_TEMPLATES_FOLDER + NAME_MAX + 1]; /* from the model's folder */
    struct stat about;                                     /* of a link itself */
    olk_file_state state;
} olk_model_file;

/* The entries of a folder that a reader would take for part of its model, and the record. The weights come
 * last. */
typedef struct olk_model_files {
    olk_model_file *all;
    int count;
} olk_model_files;

/* Gives a list that the caller frees, even after a failure. A folder that is absent has an empty one. */
olk_status olk_model_files_list(olk_model_files *files, const char *folder, olk_error *error);
void olk_model_files_free(olk_model_files *files);

/* NULL if there is none, or no list. */
const olk_model_file *olk_model_files_named(const olk_model_files *files, const char *name);

/* Who may read the whole of a folder's model. */
olk_readers olk_model_readers(const char *folder);

#endif
