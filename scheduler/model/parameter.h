/* What writing a parameter and reading it share.
 *
 * Callers count elements in the whole parameter. A tensor rank has a box of it, whose elements come in the
 * same order, and keeps or updates a range of that box. No more than a chunk is ever in passage. */
#ifndef OLK_SCHEDULER_MODEL_PARAMETER_H
#define OLK_SCHEDULER_MODEL_PARAMETER_H

#include "ops/kernels/indexing.h"
#include "scheduler/model/model.h"

#define OLK_PARAMETER_CALL(parameter, name) OLK_CALL((parameter) ? (parameter)->model->job : NULL, name)

#define OLK_PARAMETER_CHUNK ((int64_t)1 << 20)

/* The first chunk of the elements from `first` up to `end`. */
olk_range olk_chunk_at(int64_t first, int64_t end);

/* Where a box lies in the whole. */
typedef struct olk_box_place {
    int64_t first;
    olk_runs runs;
} olk_box_place;

olk_box_place olk_box_place_of(const olk_parameter *parameter, int tensor_rank);

/* The range of the box that has its elements from a range of the whole, which is not empty. */
olk_range olk_in_box(olk_box_place box, olk_range of_whole);

/* Copies a range of the box between an array of that alone, and one of the whole from index `first` on. */
void olk_copy_runs(olk_box_place box, olk_range range, int64_t first, float *to, const float *from,
                   bool to_whole);

/* Fails unless the parameter is a built model's and has these elements. Returns false if they are none, too.
 */
bool olk_check_parameter_range(olk_call *call, const olk_parameter *parameter, int64_t first, int64_t count);

#endif
