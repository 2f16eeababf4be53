/* A kernel that keeps 64 values at once, and is allowed 32 registers. */
__global__ void __launch_bounds__(1024, 2) reverse(volatile float *values) {
    float kept[64];
#pragma unroll
    for (int i = 0; i < 64; i++)
        kept[i] = values[i];
#pragma unroll
    for (int i = 0; i < 64; i++)
        values[i] = kept[63 - i];
}
