/* Boxes of a tensor, in which checkpoints store it. */
#ifndef OLK_IO_CHECKPOINT_BOX_H
#define OLK_IO_CHECKPOINT_BOX_H

#include "oarlock/tensor.h"

/* The format's limit on a piece's elements. A piece is read whole, to check it. */
#define OLK_MAX_PIECE ((int64_t)1 << 20)

typedef struct olk_box {
    olk_shape shape;
    int64_t start[OLK_MAX_DIMS];
} olk_box;

/* The largest piece made of consecutive elements of `box`, from its row-major index `first` and before `end`.
 */
olk_box olk_piece_at(olk_box box, int64_t first, int64_t end);

/* What two boxes of one tensor share: perhaps no elements. */
olk_box olk_box_overlap(const olk_box *a, const olk_box *b);

/* Copies the elements that two boxes share, each being dense in its own memory. */
void olk_box_copy(float *to, const olk_box *to_box, const float *from, const olk_box *from_box);

#endif
