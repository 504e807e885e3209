// Row numbers. A number follows from an item's rank, so it never varies between runs.
#pragma once
#include "launch.cuh"

// The number for the item of `rank` among those that take one: freed numbers first.
DEVICE u32 take_number(const Numbers& numbers, u32 rank) {
    if (rank >= numbers.free_len) return numbers.end + rank - numbers.free_len;
    return *row_of<u32>(numbers.free, numbers.free_len - 1 - rank);
}

DEVICE void give_number(const Numbers& numbers, u32 rank, u32 number) {
    *row_of<u32>(numbers.free, numbers.free_len + rank) = number;
}
