/* Macros that test bad calls. Each must give a failed tensor, and an error of the right kind with the call's
 * file and line. */
#ifndef OLK_TESTS_OPS_REFUSALS_H
#define OLK_TESTS_OPS_REFUSALS_H

#include "tests/ops/suites.h"

/* A job's error is permanent, which is why each bad call gets a new job. Its model is destroyed with it. */
extern olk_job *job;
extern olk_model *model;
/* Most checks come before any back end, and a job on cpu starts much sooner. Only the checks of tensors'
 * values need the device. */
extern bool on_device;

#define ZEROS(dtype, ...) olk_zeros(job, dtype, OLK_SHAPE(__VA_ARGS__))
#define F32(...) ZEROS(OLK_F32, __VA_ARGS__)
#define BF16(...) ZEROS(OLK_BF16, __VA_ARGS__)
#define I32(...) ZEROS(OLK_I32, __VA_ARGS__)
#define BIG (1LL << 40)

/* `text` is a part of the message: usually the value that was wrong. */
#define REFUSED(kind, text, call)                                                                            \
    (begin_bad_call(), end_bad_call(olk_tensor_failed(call), OLK_ERROR_##kind, text, __FILE__, __LINE__))
/* The same for a call that returns no tensor. Each use must fit one line, since the error's line is compared
 * with it. */
#define STOPPED(kind, text, call)                                                                            \
    (begin_bad_call(), call, end_bad_call(true, OLK_ERROR_##kind, text, __FILE__, __LINE__))

void begin_bad_call(void);
void end_bad_call(bool failed, olk_status kind, const char *text, const char *file, int line);

/* Fails the test if any of its bad calls was not refused as expected. */
void assert_all_were_refused(void);

/* Two indexes, the second being `value`. */
olk_tensor *index_pair(int64_t value);

#endif
