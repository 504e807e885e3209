// Partitions distinct keys by owner, around one pass of the radix sort.
#include "hash.cuh"

KERNEL(partition_label, PartitionLabel) {
    FOR_EACH(i, count_of(a.len)) a.labels[i] = owner_within(a.keys[i], a.ranges, a.owners);
}

// Lays the keys out owner by owner, and notes where each one went.
KERNEL(partition_place, PartitionPlace) {
    FOR_EACH(place, count_of(a.len)) {
        const u32 i = a.order[place];
        a.placed_keys[place] = a.keys[i];
        a.places[i] = place;
    }
}
