/* The cpu kernel that draws normally distributed initial weights. It is compiled without fused multiply-adds,
 * so that every instruction set gives the same bits. */
#include "ops/cpu/isa.h"
#include "ops/kernels/indexing.h"

#define NORMAL_COST 32

static void draw_normals(const void *context, olk_share share) {
    const olk_fill_normal_args args = *(const olk_fill_normal_args *)context;
    int64_t length = args.runs.gap ? args.runs.length : INT64_MAX;
    for (int64_t at = share.first, count; at < share.end; at += count) {
        int64_t first = args.first + olk_offset_in_runs(args.runs, args.skipped + at);
        count = olk_clamp(length - (args.skipped + at) % length, 1, share.end - at);
        for (int64_t i = 0; i < count; i++)
            args.out[at + i] = args.mean + args.deviation * olk_normal(args.key, first + i);
    }
}

olk_result ISA(fill_normal)(olk_device *device, const olk_fill_normal_args *args, void *scratch) {
    olk_work_run(device, (olk_work){args->count, NORMAL_COST, 0}, draw_normals, args, scratch);
    return OLK_DONE;
}
