/* Initial weights. Compiled without fused multiply-adds, so every instruction set gives the same bits. */
#include "ops/cpu/isa.h"

#define NORMAL_COST 32

static void draw_normals(const void *context, olk_share share) {
    const olk_fill_normal_args args = *(const olk_fill_normal_args *)context;
    for (int64_t i = share.first; i < share.end; i++)
        args.out[i] = args.mean + args.deviation * olk_normal(args.key, args.first + i);
}

olk_result ISA(fill_normal)(olk_device *device, const olk_fill_normal_args *args, void *scratch) {
    olk_work_run(device, (olk_work){args->count, NORMAL_COST, 0}, draw_normals, args, scratch);
    return OLK_DONE;
}
