// The twins of the hashes in heter-table.
#pragma once
#include "launch.cuh"

constexpr u64 GOLDEN = 0x9e3779b97f4a7c15ull;

// The finaliser of SplitMix64.
DEVICE u64 mix(u64 x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
    return x ^ (x >> 31);
}

// The finaliser of MurmurHash3.
DEVICE u32 mix32(u32 x) {
    x = (x ^ (x >> 16)) * 0x85ebca6bu;
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return x ^ (x >> 16);
}

DEVICE u32 owner_within(u64 key, u32 ranges, u32 owners) {
    return u32(__umul64hi(mix(key + GOLDEN) * ranges, owners));
}

// Places a key in a table. It differs from the owner's hash, of which a shard sees one range only.
DEVICE u64 place_hash(u64 key) { return mix(key); }

// Scales the high half of `hash` to a place below `places`, which need not be a power of two.
DEVICE u32 place_of(u64 hash, u32 places) { return __umulhi(u32(hash >> 32), places); }
