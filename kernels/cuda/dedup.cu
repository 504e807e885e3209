// Finds the distinct keys of a batch, in the order of their first occurrence.
//
// A scratch hash set holds positions in the batch instead of keys, so no key is a sentinel.
#include "hash.cuh"
#include "scan.cuh"

// Keeps a copy of the keys, clears `same` if they differ from those kept before, and empties the
// set. While `same` is set it vetoes the kernels below, so the groups of a pull serve its push.
KERNEL(dedup_keep, DedupKeep) {
    if (is_first_thread()) {
        *a.same.next = 1;
        if (!a.compare) poke(a.same.now, 0);
    }
    FOR_EACH(i, a.len) {
        const u64 key = a.keys[i];
        reinterpret_cast<u64*>(a.slots)[i] = ~0ull;
        if (a.compare && a.kept[i] == key) continue;
        a.kept[i] = key;
        if (a.compare) poke(a.same.now, 0);
    }
}

// Only compares, for a push that goes ahead with its pull's groups and asks afterwards.
KERNEL(dedup_compare, DedupCompare) {
    if (is_first_thread()) *a.same.next = 1;
    FOR_EACH(i, a.len) if (a.kept[i] != a.keys[i]) poke(a.same.now, 0);
}

// Leaves in one slot per distinct key the lowest position that holds it, whatever the schedule.
KERNEL(dedup_claim, DedupClaim) {
    FOR_EACH(i, a.len) {
        const u64 key = a.keys[i];
        u32 slot = place_of(place_hash(key), a.slot_count);
        // There are more slots than keys, so the probe ends.
        for (;; slot = slot + 1 == a.slot_count ? 0 : slot + 1) {
            // A hot key costs reads only, once a low position has claimed its slot.
            u32 holder = peek(a.slots + slot);
            if (holder == NONE) holder = atomicCAS(a.slots + slot, NONE, i);
            if (holder == NONE) break;
            if (a.keys[holder] != key) continue;
            if (i < holder) atomicMin(a.slots + slot, i);
            break;
        }
        a.firsts[i] = slot;
    }
}

// Turns each position's slot into the position of its key's first occurrence, and counts those.
KERNEL(dedup_count, DedupCount) {
    count_chosen(a.scan, a.len, [&](u32 i) {
        const u32 first = a.slots[a.firsts[i]];
        a.firsts[i] = first;
        return first == i;
    });
}

KERNEL(dedup_rank, DedupRank) {
    rank_chosen(
        a.scan, a.len, [&](u32 total) { *a.total = total; }, [&](u32 i) { return a.firsts[i] == i; },
        [&](u32 i, u32 group) {
            a.distinct[group] = a.keys[i];
            a.groups[i] = group;
        });
}

// Gives every later occurrence the group of the first.
KERNEL(dedup_spread, DedupSpread) {
    FOR_EACH(i, a.len) {
        const u32 first = a.firsts[i];
        if (first != i) a.groups[i] = a.groups[first];
    }
}

// Finds the last position of each group. `lasts` starts as zeros.
KERNEL(dedup_last, DedupLast) { FOR_EACH(i, a.len) atomicMax(a.lasts + a.groups[i], i); }
