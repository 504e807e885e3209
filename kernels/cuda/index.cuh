// The index from keys to row numbers.
//
// A bucket is one cache line. Its eight one-byte tags are compared at once, and only a match costs
// the read of a key. A tag of zero marks a free slot, so every u64 is a key. `passed` counts the
// keys that found the bucket full and live further on: a probe ends where it is zero, and erasing
// lowers it again, so there are no tombstones.
#pragma once
#include "hash.cuh"

struct alignas(BUCKET_BYTES) Bucket {
    u64 tags;
    u32 passed;
    alignas(32) u32 rows[BUCKET_SLOTS];
    u64 keys[BUCKET_SLOTS];
};
static_assert(sizeof(Bucket) == BUCKET_BYTES && BUCKET_SLOTS == 8, "a bucket is a cache line");

constexpr u64 LOW_BITS = 0x0101010101010101ull, HIGH_BITS = LOW_BITS << 7;

DEVICE Bucket* bucket_at(const Index& index, u32 at) {
    return reinterpret_cast<Bucket*>(index.words) + at;
}

DEVICE u32 next_bucket(const Index& index, u32 at) { return at + 1 == index.buckets ? 0 : at + 1; }

DEVICE u64 tag_of(u64 hash) { return (hash & 0x7f) | 0x80; }

// The slot of the lowest byte in `bytes` that has a bit set.
DEVICE u32 lowest_slot(u64 bytes) { return (__ffsll(bytes) - 1) / 8; }

// The high bit of each byte of `tags` that equals `tag`.
DEVICE u64 matches(u64 tags, u64 tag) {
    const u64 differ = tags ^ tag * LOW_BITS;
    return ~(((differ & ~HIGH_BITS) + ~HIGH_BITS) | differ) & HIGH_BITS;
}

struct Found {
    u32 row;       // NONE if the key is absent.
    u32 slot;      // Its slot in the bucket.
    u32 distance;  // Buckets passed on the way.
};

// Looks `key` up in an index that no thread is changing.
DEVICE Found find(const Index& index, u64 key) {
    const u64 hash = place_hash(key);
    u32 at = place_of(hash, index.buckets);
    for (u32 distance = 0; distance < index.buckets; ++distance, at = next_bucket(index, at)) {
        const Bucket* bucket = bucket_at(index, at);
        const ulonglong2 head = *reinterpret_cast<const ulonglong2*>(bucket);
        for (u64 hits = matches(head.x, tag_of(hash)); hits; hits &= hits - 1) {
            const u32 slot = lowest_slot(hits);
            if (bucket->keys[slot] == key) return {bucket->rows[slot], slot, distance};
        }
        if (u32(head.y) == 0) break;
    }
    return {NONE, 0, 0};
}

// Adds `key`, which is absent and which no other thread adds. So no key is compared, and no thread
// waits for another. The host keeps slots free, which ends the loop.
DEVICE void insert(const Index& index, u64 key, u32 row) {
    const u64 hash = place_hash(key);
    for (u32 at = place_of(hash, index.buckets);; at = next_bucket(index, at)) {
        Bucket* bucket = bucket_at(index, at);
        // Each failed exchange means that another slot was taken, so there are at most eight.
        for (u64 tags = peek(&bucket->tags); ~tags & HIGH_BITS;) {
            const u32 slot = lowest_slot(~tags & HIGH_BITS);
            const u64 seen = atomicCAS(&bucket->tags, tags, tags | tag_of(hash) << 8 * slot);
            if (seen == tags) {
                bucket->keys[slot] = key;
                bucket->rows[slot] = row;
                return;
            }
            tags = seen;
        }
        atomicAdd(&bucket->passed, 1);
    }
}
