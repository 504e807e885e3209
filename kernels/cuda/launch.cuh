// What every kernel shares: its arguments, its place in the grid and the addresses of rows.
#pragma once

typedef unsigned int u32;
typedef unsigned long long u64;

#include "args.cuh"

#define DEVICE static __device__ __forceinline__

constexpr u32 WARP = 32;
constexpr u32 WARPS = THREADS / WARP;
constexpr u32 ALL_LANES = 0xffffffffu;

// The work of one table. It is not done if the word at `veto` is set, so an earlier kernel can
// call it off without the host's help.
template <class Args>
struct Job {
    const u32* veto;
    Args args;
};

// One launch serves several tables: each row of the grid has a job of its own.
template <class Args>
struct Jobs {
    static constexpr u32 FIT = PARAM_BYTES / sizeof(Job<Args>);
    Job<Args> of[FIT < MAX_JOBS ? FIT : MAX_JOBS];
};

// Defines the entry point `name`, whose body sees the arguments of its job as `a`.
#define KERNEL(name, Args) BOUNDED_KERNEL(name, Args, __launch_bounds__(THREADS))

// The same for a kernel that keeps many loads in flight. Without the promise that two blocks to a
// multiprocessor will do, the assembler saves registers by making each load wait for the last.
#define DEEP_KERNEL(name, Args) BOUNDED_KERNEL(name, Args, __launch_bounds__(THREADS, 2))

#define BOUNDED_KERNEL(name, Args, bounds)                                                         \
    DEVICE void name##_job(const Args& a);                                                         \
    extern "C" __global__ void bounds name(const __grid_constant__ Jobs<Args> jobs) {              \
        const Job<Args>& job = jobs.of[blockIdx.y];                                                \
        if (!job.veto || *job.veto == 0) name##_job(job.args);                                     \
    }                                                                                              \
    DEVICE void name##_job(const Args& a)

// Whether this is the one thread of its job that does what is done once.
DEVICE bool is_first_thread() { return blockIdx.x == 0 && threadIdx.x == 0; }

// Deals the items below `n` out to the threads of a job. No count exceeds 2^31, so `i` cannot wrap.
#define FOR_EACH(i, n)                                                                             \
    _Pragma("unroll 1") for (u32 i = blockIdx.x * THREADS + threadIdx.x, i##_end = (n);            \
                             i < i##_end; i += gridDim.x * THREADS)

// A count that an earlier kernel may have left on the device, so that the host need not wait.
DEVICE u32 count_of(const Count& count) { return count.exact ? *count.exact : count.bound; }

// Where the page of `row` starts. NONE has no page, and reads none.
DEVICE u64 page_of(const Rows& rows, u32 row) {
    const u64* pages = static_cast<const u64*>(__cvta_global_to_generic(rows.address));
    return rows.paged && row != NONE ? __ldg(pages + row / PAGE_ROWS) : rows.address;
}

// The first word of `row`, which lies in `page`. Byte offsets have 64 bits.
template <class T = float>
DEVICE T* row_in(u64 page, const Rows& rows, u32 row) {
    const u64 offset = u64(rows.paged ? row % PAGE_ROWS : row) * (4 * rows.stride);
    return static_cast<T*>(__cvta_global_to_generic(page + offset));
}

template <class T = float>
DEVICE T* row_of(const Rows& rows, u32 row) {
    __builtin_assume(row != NONE);
    return row_in<T>(page_of(rows, row), rows, row);
}

// The row of item `i`, or NONE.
DEVICE u32 pick(const Pick& pick, u32 i) {
    if (pick.groups) i = pick.groups[i];
    return pick.rows ? pick.rows[i] : i;
}

// Reads a word that other threads change with atomics during this kernel.
template <class T>
DEVICE T peek(const T* word) {
    return *static_cast<const volatile T*>(word);
}

// Writes a word that other threads set to the same value. Unlike atomics, a warp's writes merge.
DEVICE void poke(u32* word, u32 value) { *static_cast<volatile u32*>(word) = value; }
