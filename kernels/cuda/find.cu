// Looks keys up, and lists those that have a row or those that have none.
#include "index.cuh"
#include "scan.cuh"

KERNEL(find_rows, FindRows) {
    FOR_EACH(i, count_of(a.len)) a.rows[i] = find(a.index, a.keys[i]).row;
}

KERNEL(select_count, SelectCount) {
    count_chosen(a.scan, count_of(a.len), [&](u32 i) { return (a.rows[i] != NONE) == a.present; });
}

KERNEL(select_rank, SelectRank) {
    rank_chosen(
        a.scan, count_of(a.len), [&](u32 total) { *a.total = *a.report = total; },
        [&](u32 i) { return (a.rows[i] != NONE) == a.present; },
        [&](u32 i, u32 rank) { a.chosen[rank] = i; });
}

KERNEL(count_probes, CountProbes) {
    u64 total = 0;
    u32 longest = 0;
    FOR_EACH(at, a.index.buckets) {
        const Bucket* bucket = bucket_at(a.index, at);
        for (u64 taken = bucket->tags & HIGH_BITS; taken; taken &= taken - 1) {
            const u64 hash = place_hash(bucket->keys[lowest_slot(taken)]);
            const u32 home = place_of(hash, a.index.buckets);
            const u32 length = 1 + (at >= home ? at - home : at + a.index.buckets - home);
            total += length;
            longest = max(longest, length);
        }
    }
    atomicAdd(a.total, total);
    atomicMax(a.longest, longest);
}
