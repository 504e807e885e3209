// The twin of `Ctr::score` in heter-store.
#pragma once
#include "launch.cuh"

DEVICE float score(const Counts& counts, float show, float click) {
    return (show - click) * counts.nonclick_weight + click * counts.click_weight;
}
