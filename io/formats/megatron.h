/* Megatron's indexed datasets: bare ids in a .bin, which an .idx describes. */
#ifndef OLK_IO_FORMATS_MEGATRON_H
#define OLK_IO_FORMATS_MEGATRON_H

#include "io/formats/token_file.h"

#define OLK_MEGATRON_SIGNATURE "MMIDIDX\0\0"

/* Checks that the index's sequences tile `data`, and says how their ids are stored. */
olk_status olk_megatron_find_ids(const olk_mapping *index, const olk_mapping *data, olk_progress progress,
                                 olk_id_array *ids, olk_error *error);

#endif
