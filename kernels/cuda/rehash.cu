// Moves every key to a larger index. Rows stay where they are.
#include "index.cuh"

// Places rise with the hash in both indexes, so neighbouring threads write neighbouring buckets.
KERNEL(rehash, Rehash) {
    const u32 slot = threadIdx.x % BUCKET_SLOTS;
    constexpr u32 PER_BLOCK = THREADS / BUCKET_SLOTS;
    for (u32 at = blockIdx.x * PER_BLOCK + threadIdx.x / BUCKET_SLOTS; at < a.from.buckets;
         at += gridDim.x * PER_BLOCK) {
        const Bucket* bucket = bucket_at(a.from, at);
        if (bucket->tags >> 8 * slot & 0x80) insert(a.to, bucket->keys[slot], bucket->rows[slot]);
    }
}
