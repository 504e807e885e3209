// Sums and checks of flat vectors, for collectives and dense parameters.
//
// These serve no table, so they take plain arguments instead of jobs, and lengths of 64 bits.
#include "launch.cuh"

#define FLAT_KERNEL(name) extern "C" __global__ void __launch_bounds__(THREADS) name

#define FOR_FLAT(i, len)                                                                           \
    _Pragma("unroll 1") for (u64 i = u64(blockIdx.x) * THREADS + threadIdx.x; i < len;             \
                             i += u64(gridDim.x) * THREADS)

// Adds to `first`, in order, the `count` vectors that follow each other in `rest`. `to` may be
// `first`.
FLAT_KERNEL(sum_vectors)(float* to, const float* first, const float* rest, u64 count, u64 len) {
    FOR_FLAT(i, len) {
        float sum = first[i];
#pragma unroll 4
        for (u64 part = 0; part < count; ++part) sum += rest[part * len + i];
        to[i] = sum;
    }
}

// Lowers `found` to `base` plus the position of each value that is NaN or above `limit` in size.
FLAT_KERNEL(find_excess)(u64* found, const float* values, u64 base, u64 len, float limit) {
    FOR_FLAT(i, len) {
        if (fabsf(values[i]) <= limit) continue;
        atomicMin(found, base + i);
        // This thread's later positions are all higher.
        return;
    }
}
