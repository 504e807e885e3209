// Ranks items in their order, without atomics on the ranks, so that the result never varies.
//
// Each block owns one span of the items. A first kernel counts per span, and a second adds up the
// counts before its span, which the bound on the number of spans keeps cheap.
#pragma once
#include "launch.cuh"

struct Span {
    u32 begin, end;
};

// This block's span of `n` items. The grid may be wider than the job, for another job's sake.
DEVICE Span span_of(u32 n, u32 spans) {
    const u32 length = ((n + spans - 1) / spans + THREADS - 1) / THREADS * THREADS;
    const u32 begin = min(blockIdx.x * length, n);
    return {begin, min(begin + length, n)};
}

DEVICE u32 lanes_below() { return (1u << threadIdx.x % WARP) - 1; }

// Adds up one value per warp. Returns the total and, in `before`, that of the earlier warps.
DEVICE u32 add_warps(u32 value, u32& before) {
    __shared__ u32 of_warp[WARPS];
    const u32 warp = threadIdx.x / WARP;
    if (threadIdx.x % WARP == 0) of_warp[warp] = value;
    __syncthreads();
    u32 total = 0;
    before = 0;
#pragma unroll
    for (u32 w = 0; w < WARPS; ++w) {
        if (w == warp) before = total;
        total += of_warp[w];
    }
    // The next call overwrites the words just read.
    __syncthreads();
    return total;
}

// The sum of `value` over the threads of the block that come before this one.
DEVICE u32 block_prefix(u32 value, u32& total) {
    u32 sum = value;
#pragma unroll
    for (u32 distance = 1; distance < WARP; distance *= 2) {
        const u32 other = __shfl_up_sync(ALL_LANES, sum, distance);
        if (threadIdx.x % WARP >= distance) sum += other;
    }
    u32 before;
    total = add_warps(__shfl_sync(ALL_LANES, sum, WARP - 1), before);
    return before + sum - value;
}

// First half of a selection: counts the items of this block's span for which `chosen` holds.
template <class Chosen>
DEVICE void count_chosen(const Scan& scan, u32 n, Chosen chosen) {
    if (blockIdx.x >= scan.spans) return;
    const Span span = span_of(n, scan.spans);
    u32 count = 0, before;
    for (u32 base = span.begin; base < span.end; base += THREADS) {
        const u32 i = base + threadIdx.x;
        count += __popc(__ballot_sync(ALL_LANES, i < span.end && chosen(i)));
    }
    count = add_warps(count, before);
    if (threadIdx.x == 0) scan.counts[blockIdx.x] = count;
}

// Second half: calls `take(i, rank)` for each chosen item, and once `counted` with their number.
template <class Counted, class Chosen, class Take>
DEVICE void rank_chosen(const Scan& scan, u32 n, Counted counted, Chosen chosen, Take take) {
    if (blockIdx.x >= scan.spans) return;
    const Span span = span_of(n, scan.spans);
    u32 next = 0;
    if (blockIdx.x > 0) block_prefix(threadIdx.x < blockIdx.x ? scan.counts[threadIdx.x] : 0, next);
    for (u32 base = span.begin; base < span.end; base += THREADS) {
        const u32 i = base + threadIdx.x;
        const bool mine = i < span.end && chosen(i);
        const u32 votes = __ballot_sync(ALL_LANES, mine);
        u32 before;
        const u32 count = add_warps(__popc(votes), before);
        if (mine) take(i, next + before + __popc(votes & lanes_below()));
        next += count;
    }
    if (blockIdx.x == scan.spans - 1 && threadIdx.x == 0) counted(next);
}
