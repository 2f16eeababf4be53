#include "ops/cuda/packet.cuh"

/* A thread takes a packet of one token's angles through all the heads, since an exact sine costs more than
 * the memory traffic of one. The fast __sincosf is no use here: its error grows with the angle. */
template <class Packet>
static __global__ void rope_kernel(olk_rope_args args) {
    int64_t half = args.width / 2;
    for (int64_t i = Packet::grid_first(); i < args.rows * args.tokens * half; i += Packet::grid_step()) {
        int64_t token = i / half, column = i % half;
        float position = (float)(args.positions ? args.positions[token] : token % args.tokens);
        typename Packet::values sine, cosine;
        UNROLL
        for (int k = 0; k < Packet::size; k++) {
            float angle = position * args.frequencies[column + k];
            sincosf(args.inverse ? -angle : angle, &sine[k], &cosine[k]);
        }
        for (int64_t head = 0; head < args.heads; head++) {
            int64_t at = (token * args.heads + head) * args.width + column;
            auto low = Packet::load(args.input, at), high = Packet::load(args.input, at + half);
            UNROLL
            for (int k = 0; k < Packet::size; k++) {
                float x = low[k], y = high[k];
                low[k] = x * cosine[k] - y * sine[k];
                high[k] = y * cosine[k] + x * sine[k];
            }
            Packet::store(args.out, at, low);
            Packet::store(args.out, at + half, high);
        }
    }
}

olk_result olk_cuda_rope(olk_device *device, const olk_rope_args *args, void *) {
    int64_t half = args->width / 2;
    return with_packet(args->dtype, {args->out, args->input}, {half}, [&](auto chosen) {
        grid_shape shape = thread_each(args->rows * args->tokens * half / chosen.size);
        return run<rope_kernel<decltype(chosen)>>(device, shape, *args);
    });
}
