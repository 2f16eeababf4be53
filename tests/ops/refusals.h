/* Rows of bad calls. Each gives a failed tensor, and an error of the right kind with the row's file and line.
 */
#ifndef OLK_TESTS_OPS_REFUSALS_H
#define OLK_TESTS_OPS_REFUSALS_H

#include "tests/ops/suites.h"

/* A job's error stands for good, so each row has a job of its own. A row's model is destroyed with it. */
extern olk_job *job;
extern olk_model *model;
/* Most checks come before any back end, and a job on cpu starts much sooner. Those of values need the device.
 */
extern bool on_device;

#define ZEROS(dtype, ...) olk_zeros(job, dtype, OLK_SHAPE(__VA_ARGS__))
#define F32(...) ZEROS(OLK_F32, __VA_ARGS__)
#define BF16(...) ZEROS(OLK_BF16, __VA_ARGS__)
#define I32(...) ZEROS(OLK_I32, __VA_ARGS__)
#define BIG (1LL << 40)

/* `text` is a part of the message: usually the value that was wrong. */
#define REFUSED(kind, text, call)                                                                            \
    (begin_row(), end_row(olk_tensor_failed(call), OLK_ERROR_##kind, text, __FILE__, __LINE__))
/* The same for a call that returns no tensor. A row must fit one line, which is the one that is expected. */
#define STOPPED(kind, text, call)                                                                            \
    (begin_row(), call, end_row(true, OLK_ERROR_##kind, text, __FILE__, __LINE__))

void begin_row(void);
void end_row(bool failed, olk_status kind, const char *text, const char *file, int line);

/* Ends a test of some rows. */
void assert_rows_right(void);

/* Two indexes, the second being `value`. */
olk_tensor *index_pair(int64_t value);

#endif
