/* The folders that olk_lm_save and olk_lm_export write: what they may replace, and who may read them.
 *
 * An export records the checksums of its files, and a later one replaces only files that still match. Any
 * other config, weights or tokenizer file in the folder is an OLK_ERROR_ARGUMENT, and files of other names
 * stay as they are. The exception is the folder that the source was opened from: there such a model is kept,
 * in a subfolder previous-N. docs/reference/files.md has the details. */
#ifndef OARLOCK_MODEL_FOLDERS_H
#define OARLOCK_MODEL_FOLDERS_H

#include "oarlock/language_model.h"

/* Checks that olk_lm_save, or with `keeping` olk_lm_save_keeping, could now save a model of `source` to
 * `folder`, and writes nothing. Call it before training, to learn of a refusal early. Local. */
OLK_API olk_status olk_lm_check_destination(const olk_lm_source *source, const char *folder, bool keeping,
                                            olk_error *error);

/* Whether `folder` holds files of an export, whole or not, and no other model's. It does not read the
 * weights. Local. */
OLK_API bool olk_lm_has_export(const char *folder);

/* Succeeds if `folder` holds a whole export of a model of `source`, and otherwise names a file that is
 * missing or damaged. A JSON file or a chat template may have been edited. It reads every file once.
 * Local. */
OLK_API olk_status olk_lm_check_export(const olk_lm_source *source, const char *folder, olk_error *error);

/* As olk_lm_save, but an export that is there is kept, edited or not, unless the new one is the same. It
 * moves to `kept_name`, a path from the folder's parent such as "previous-1/model", or with NULL to a
 * subfolder previous-N. It also goes to that subfolder if the folder is a link or a mount point, and
 * `kept_name` is then a link to it. Collective. */
#define olk_lm_save_keeping(...) olk_lm_save_keeping_at(OLK_HERE, __VA_ARGS__)
OLK_API olk_status olk_lm_save_keeping_at(OLK_SITE, olk_lm *lm, const char *folder, olk_dtype dtype,
                                          const char *kept_name);

/* As olk_lm_export, but an export that is there moves to the first free subfolder previous-N, unless its
 * weights are truncated or are this checkpoint's, in any dtype. Local, and needs no job. */
OLK_API olk_status olk_lm_export_keeping(const olk_lm_source *source, olk_checkpoint *checkpoint,
                                         const char *folder, olk_dtype dtype, olk_progress progress,
                                         olk_error *error);

/* Moves the export in `folder`, if there is one, as olk_lm_save_keeping would, and puts none in its place.
 * The folder stays. `kept_name` may be NULL. Local, for one rank. */
OLK_API olk_status olk_lm_move_export(const char *folder, const char *kept_name, olk_error *error);

/* Nobody who cannot read a source's folder and files can read the files that are written from it. The first
 * function adds another file or folder to those, and passes over one that is absent. The second takes access
 * to a file or folder of your own away in the same way. Both are local. */
OLK_API olk_status olk_lm_source_limit_readers(olk_lm_source *source, const char *path, olk_error *error);
OLK_API olk_status olk_lm_source_protect(const olk_lm_source *source, const char *path, olk_error *error);

#endif
