/* llm.c's token files: 256 words of header, then the ids. */
#ifndef OLK_IO_FORMATS_LLMC_H
#define OLK_IO_FORMATS_LLMC_H

#include "io/formats/token_file.h"

bool olk_llmc_has_magic(const olk_mapping *file);

/* Checks a file that has the magic, and says where its ids are. */
olk_status olk_llmc_find_ids(const olk_mapping *file, olk_id_array *ids, olk_error *error);

#endif
