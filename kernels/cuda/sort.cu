// One pass of a stable radix sort of (label, position) pairs.
//
// Sorting by group puts the occurrences of a key side by side in batch order; sorting by owner
// partitions a batch among devices.
#include "scan.cuh"

static_assert(DIGITS == THREADS, "a thread serves one digit");

DEVICE u32 digit_of(u32 label, u32 shift) { return (label >> shift) % DIGITS; }

KERNEL(sort_count, SortCount) {
    __shared__ u32 counts[DIGITS];
    if (blockIdx.x >= a.scan.spans) return;
    if (a.cleared && is_first_thread()) *a.cleared = 0;
    const Span span = span_of(count_of(a.len), a.scan.spans);
    counts[threadIdx.x] = 0;
    __syncthreads();
    for (u32 i = span.begin + threadIdx.x; i < span.end; i += THREADS) {
        atomicAdd(counts + digit_of(a.labels[i], a.shift), 1);
    }
    __syncthreads();
    a.scan.counts[blockIdx.x * DIGITS + threadIdx.x] = counts[threadIdx.x];
}

// Where this block's first item with this thread's digit goes.
DEVICE u32 first_place(const SortScatter& a) {
    u32 everywhere = 0, earlier = 0, total;
    for (u32 span = 0; span < a.scan.spans; ++span) {
        if (span == blockIdx.x) earlier = everywhere;
        everywhere += a.scan.counts[span * DIGITS + threadIdx.x];
    }
    if (a.totals && blockIdx.x == 0) a.totals[threadIdx.x] = everywhere;
    return block_prefix(everywhere, total) + earlier;
}

// Each warp owns a run of the block's span, and a cursor per digit that it alone advances.
KERNEL(sort_scatter, SortScatter) {
    __shared__ u32 cursors[WARPS][DIGITS];
    if (blockIdx.x >= a.scan.spans) return;
    const Span span = span_of(count_of(a.len), a.scan.spans);
    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const u32 run = (span.end - span.begin + THREADS - 1) / THREADS * WARP;
    const u32 begin = min(span.begin + warp * run, span.end), end = min(begin + run, span.end);

#pragma unroll
    for (u32 w = 0; w < WARPS; ++w) cursors[w][threadIdx.x] = 0;
    __syncthreads();
    for (u32 i = begin + lane; i < end; i += WARP) {
        atomicAdd(&cursors[warp][digit_of(a.labels[i], a.shift)], 1);
    }
    __syncthreads();
    u32 place = first_place(a);
#pragma unroll
    for (u32 w = 0; w < WARPS; ++w) {
        const u32 count = cursors[w][threadIdx.x];
        cursors[w][threadIdx.x] = place;
        place += count;
    }
    __syncthreads();

    for (u32 base = begin; base < end; base += WARP) {
        const u32 i = base + lane;
        const u32 label = i < end ? a.labels[i] : 0;
        const u32 digit = i < end ? digit_of(label, a.shift) : DIGITS;
        const u32 peers = __match_any_sync(ALL_LANES, digit);
        const u32 rank = __popc(peers & lanes_below());
        const u32 to = i < end ? cursors[warp][digit] + rank : 0;
        __syncwarp();
        if (i < end) {
            if (rank == 0) cursors[warp][digit] = to + __popc(peers);
            a.sorted_labels[to] = label;
            a.sorted_positions[to] = a.positions ? a.positions[i] : i;
        }
        __syncwarp();
    }
}

// Marks where each label starts in a sorted list in which no label below the highest is missing,
// and lists the runs of the labels that are too frequent for a team.
KERNEL(sort_starts, SortStarts) {
    FOR_EACH(i, a.len) {
        const u32 label = a.labels[i];
        if (i == a.len - 1) a.starts[label + 1] = a.len;
        if (i > 0 && a.labels[i - 1] == label) continue;
        a.starts[label] = i;
        u32 last = i + TEAM_RUN, end = a.len;
        if (last >= end || a.labels[last] != label) continue;
        while (end - last > 1) {
            const u32 middle = last + (end - last) / 2;
            (a.labels[middle] == label ? last : end) = middle;
        }
        u32* to = a.hot + 1 + atomicAdd(a.hot, (end - i + HOT_RUN - 1) / HOT_RUN);
#pragma unroll 1
        for (u32 begin = i; begin < end; begin += HOT_RUN) *to++ = begin;
    }
}
