// Sums the gradients of each distinct key, in an order that the key's own occurrences decide.
//
// Up to HOT_RUN occurrences are added in batch order, as on the CPU. A hotter key is cut into runs
// of that length; teams sum the runs side by side, and the runs' sums are then added in order.
#include "team.cuh"

// Adding to −0 changes no bit of the first term.
constexpr float NOTHING = -0.0f;

template <int N>
DEVICE Piece<N> add_gradients(const Gradients& g, u32 piece, u32 begin, u32 end) {
    return add_terms(splat<N>(NOTHING), piece, begin, end, [&](u32 turn) {
        const u32 i = g.order[turn];
        const float* row = row_of(g.values, g.sources ? g.sources[i] : i);
        __builtin_assume(row != nullptr);
        return Term{row, g.sources ? g.shares[i] : 1.0f};
    });
}

// Cut the sorted occurrences into windows of HOT_RUN. A hot key is longer than a window, so at most
// two runs start in each: one of the key at its first place, and the first run of the key at its
// last. Each has a fixed slot, and no list of runs is needed.
DEVICE u32 slot_of(u32 start, u32 run) {
    return (start / HOT_RUN + run) * 2 + (run == 0 && start % HOT_RUN != 0);
}

template <int N>
DEVICE void sum_runs(const ReduceHot& a) {
    const Team team(a.shape);
    FOR_TEAM(slot, team, (a.len + HOT_RUN - 1) / HOT_RUN * 2) {
        const u32 window = slot / 2 * HOT_RUN;
        const u32 group = a.labels[slot % 2 ? min(window + HOT_RUN, a.len) - 1 : window];
        const u32 start = a.gradients.starts[group], end = a.gradients.starts[group + 1];
        const u32 run = slot / 2 - start / HOT_RUN, begin = start + run * HOT_RUN;
        if (end - start <= HOT_RUN || begin >= end || slot_of(start, run) != slot) continue;
        FOR_LANE(piece, team, a.shape) {
            const u32 stop = min(begin + HOT_RUN, end);
            store(row_of(a.runs, slot), piece, add_gradients<N>(a.gradients, piece, begin, stop));
        }
    }
}

KERNEL(reduce_hot, ReduceHot) { BY_PIECE(sum_runs, a); }

template <int N>
DEVICE void sum_groups(const ReduceSums& a) {
    const Team team(a.shape);
    FOR_TEAM(group, team, count_of(a.len)) {
        const u32 start = a.gradients.starts[group], end = a.gradients.starts[group + 1];
        const u32 runs = (end - start + HOT_RUN - 1) / HOT_RUN;
        float* to = row_of(a.sums, a.places ? a.places[group] : group);
        bool fine = true;
        FOR_LANE(piece, team, a.shape) {
            Piece<N> sum;
            if (runs == 1) {
                sum = add_gradients<N>(a.gradients, piece, start, end);
            } else {
                sum = add_terms(splat<N>(NOTHING), piece, 0, runs, [&](u32 run) {
                    return Term{row_of(a.runs, slot_of(start, run)), 1.0f};
                });
            }
            // NaN fails the comparison too.
            FOR_PIECE(c) fine &= fabsf(sum.at[c]) <= a.limit;
            store(to, piece, sum);
        }
        if (!fine) poke(a.refused, 1);
    }
}

KERNEL(reduce_sums, ReduceSums) { BY_PIECE(sum_groups, a); }
