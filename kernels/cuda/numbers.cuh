// Row numbers. A number follows from an item's rank, so it never varies between runs.
#pragma once
#include "launch.cuh"

// The number for the item of `rank` among those that take one: freed numbers first.
DEVICE u32 take_number(const Numbers& numbers, u32 rank) {
    if (rank >= numbers.free_len) return numbers.end + rank - numbers.free_len;
    return *row_of<u32>(numbers.free, numbers.free_len - 1 - rank);
}

// How many items take a number. The host is told, since it may not know.
DEVICE u32 count_takers(const Numbers& numbers, const Count& count) {
    const u32 takers = count_of(count);
    if (count.exact && is_first_thread()) *numbers.taken = takers;
    return takers;
}

DEVICE void give_number(const Numbers& numbers, u32 rank, u32 number) {
    *row_of<u32>(numbers.free, numbers.free_len + rank) = number;
}
