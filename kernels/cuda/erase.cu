// Takes keys out of the index. Searching and changing are separate kernels, so neither races.
#include "index.cuh"
#include "numbers.cuh"

KERNEL(erase_find, EraseFind) {
    FOR_EACH(i, count_of(a.len)) {
        const Found found = find(a.index, a.keys[i]);
        a.rows[i] = found.row;
        a.places[i] = found.distance * BUCKET_SLOTS + found.slot;
    }
}

KERNEL(erase_keys, EraseKeys) {
    FOR_EACH(rank, count_of(a.len)) {
        const u32 i = a.present[rank];
        u32 at = place_of(place_hash(a.keys[i]), a.index.buckets);
        for (u32 left = a.places[i] / BUCKET_SLOTS; left > 0; --left) {
            atomicSub(&bucket_at(a.index, at)->passed, 1);
            at = next_bucket(a.index, at);
        }
        atomicAnd(&bucket_at(a.index, at)->tags, ~(0xffull << a.places[i] % BUCKET_SLOTS * 8));
        give_number(a.numbers, rank, a.rows[i]);
        a.erased[rank] = a.keys[i];
    }
}
