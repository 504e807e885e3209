// Finds the rows with the lowest (policy value, key) by a radix selection over those 128 bits.
//
// Each pass streams the rows' usage and keys, so it needs no memory that grows with the table.
#include "score.cuh"

static_assert(DIGITS == THREADS, "a thread serves one digit");

// The twin of `score_rank` in heter-store.
DEVICE u64 score_rank(float score) {
    const u32 bits = __float_as_uint(score);
    return bits >> 31 ? ~bits : bits | 1u << 31;
}

DEVICE bool at_most(const Victim& a, const Victim& b) {
    return a.value < b.value || (a.value == b.value && a.key <= b.key);
}

// Calls `visit` on each row that lies between the bounds. Its value is that of `Ranking::value` in
// heter-store.
template <class Visit>
DEVICE void for_candidates(const Candidates& c, Visit visit) {
    FOR_EACH(i, c.len) {
        const u32 row = c.first + i;
        const u64 tick = *row_of<u64>(c.ticks, row);
        if (tick == c.erased) continue;
        Victim victim{tick, *row_of<u64>(c.keys, row)};
        if (c.by_pushes) {
            victim.value = aged(c.halvings, *row_of<u32>(c.pushes, row), *row_of<u64>(c.steps, row));
        }
        if (c.by_score) {
            const float show = *row_of(c.counts.shows, row), click = *row_of(c.counts.clicks, row);
            victim.value = score_rank(score(c.counts, show, click));
        }
        if (tick > c.pushed) victim.value |= 1ull << 63;
        if (at_most(c.low, victim) && at_most(victim, c.high)) visit(victim);
    }
}

KERNEL(evict_count, EvictCount) {
    __shared__ u32 counts[DIGITS];
    counts[threadIdx.x] = 0;
    __syncthreads();
    for_candidates(a.candidates, [&](const Victim& victim) {
        const u64 half = a.shift < 64 ? victim.key : victim.value;
        atomicAdd(counts + (half >> a.shift % 64) % DIGITS, 1);
    });
    __syncthreads();
    if (counts[threadIdx.x]) atomicAdd(a.counts + threadIdx.x, counts[threadIdx.x]);
}

KERNEL(evict_list, EvictList) {
    for_candidates(a.candidates,
                   [&](const Victim& victim) { a.victims[atomicAdd(a.total, 1)] = victim; });
}
