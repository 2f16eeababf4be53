/* NumPy's .npy format, versions 1 to 3. */
#ifndef OLK_IO_NPY_H
#define OLK_IO_NPY_H

#include "io/token_file.h"

#define OLK_NPY_SIGNATURE "\x93NUMPY"

/* Checks that a file which starts with the signature holds one whole sequence of integers, and says where. */
olk_status olk_npy_find_ids(const char *path, const unsigned char *bytes, int64_t size, olk_id_layout *ids,
                            olk_error *error);

/* The start of a file that has `count` unsigned ids of `width` bytes. */
#define OLK_NPY_HEADER_SIZE 128
void olk_npy_make_header(char header[OLK_NPY_HEADER_SIZE], int width, int64_t count);

#endif
