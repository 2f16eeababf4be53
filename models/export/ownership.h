/* Telling the model files that Oarlock wrote from all others, by the record that an export leaves. */
#ifndef OLK_MODELS_EXPORT_OWNERSHIP_H
#define OLK_MODELS_EXPORT_OWNERSHIP_H

#include "models/export/model_files.h"
#include "models/hf/source.h"

/* As olk_model_files_list, and sets the states. With no `source`, it only tells foreign files from the rest,
 * and reads no weights. A file that has not been touched since the `earlier` list, which may be NULL, keeps
 * its state. */
olk_status olk_model_files_judge(olk_model_files *files, const char *folder, const olk_lm_source *source,
                                 const olk_model_files *earlier, olk_error *error);

/* Returns the first file whose state is `least` or a later one, or NULL. */
const olk_model_file *olk_model_files_find(const olk_model_files *files, olk_file_state least);

/* Adds the record of a folder's model files to it. */
olk_status olk_record_write(const char *folder, olk_error *error);

/* Whether two folders have records of the same files. */
bool olk_records_match(const char *folder, const char *other_folder);

#endif
