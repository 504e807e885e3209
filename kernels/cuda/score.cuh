// The twin of `Ctr::score` in heter-store.
#pragma once
#include "launch.cuh"

DEVICE float score(const Counts& counts, float show, float click) {
    return (show - click) * counts.nonclick_weight + click * counts.click_weight;
}

// What is left of `pushes` that were counted at `step`. The twin of `Halvings::age` in heter-store.
DEVICE u32 aged(const Halvings& halvings, u32 pushes, u64 step) {
#pragma unroll 1
    for (u32 times = 0; times < HALVINGS; ++times) {
        if (step >= halvings.steps[times]) return pushes >> times;
    }
    return 0;
}
