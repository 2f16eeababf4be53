/* NumPy's .npy format, versions 1 to 3. */
#ifndef OLK_IO_FORMATS_NPY_H
#define OLK_IO_FORMATS_NPY_H

#include "io/formats/token_file.h"
#include "runtime/tensor/elements.h"

#define OLK_NPY_SIGNATURE "\x93NUMPY"
#define OLK_NPY_MAX_TEXT 10000 /* as in numpy.load */
/* The most bytes that come before the data. */
#define OLK_NPY_MAX_START (12 + OLK_NPY_MAX_TEXT)

typedef struct olk_npy_header {
    bool structured; /* It has a structured dtype, and the other members are not filled in. */
    char descr[32];
    olk_element_type type;
    bool fortran_order;
    olk_shape shape; /* with only the first sizes if there are too many */
    char shape_text[160];
    int64_t elements;
    int long_axes; /* the number of axes with more than one element */
    int64_t data_offset;
} olk_npy_header;

/* Reads the header from the first `size` bytes of a file that starts with the signature. */
olk_status olk_npy_read_header(const char *path, const unsigned char *bytes, int64_t size,
                               olk_npy_header *header, olk_error *error);

/* Checks that a file of `size` bytes has the elements that it declares, called `noun`, and no more. */
olk_status olk_npy_check_size(const char *path, const olk_npy_header *header, int64_t size, const char *noun,
                              olk_error *error);

/* Checks that a file which starts with the signature holds one whole sequence of integers, and says where. */
olk_status olk_npy_find_ids(const char *path, const unsigned char *bytes, int64_t size, olk_id_array *ids,
                            olk_error *error);

/* Makes the header of a file of row-major floats or integers, and returns its size. */
#define OLK_NPY_HEADER_ROOM 256
int olk_npy_make_header(char header[OLK_NPY_HEADER_ROOM], olk_element_type type, olk_shape shape);

#endif
