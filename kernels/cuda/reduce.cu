// Sums the gradients of each distinct key, in an order that the key's own occurrences decide.
//
// Up to HOT_RUN occurrences are added in batch order, as on the CPU: by a team if there are at most
// TEAM_RUN, and else by a block. A hotter key is cut into runs of that length; blocks sum the runs
// side by side, and a team then adds their sums in order.
#include "team.cuh"

// Adding to −0 changes no bit of the first term.
constexpr float NOTHING = -0.0f;

// The gradient of the occurrence at `turn` in the sorted batch.
DEVICE Term gradient_at(const Gradients& g, u32 turn) {
    const u32 i = g.order[turn];
    const float* row = row_of(g.values, g.sources ? g.sources[i] : i);
    __builtin_assume(row != nullptr);
    return Term{row, g.sources ? g.shares[i] : 1.0f};
}

// Cut the sorted occurrences into windows of HOT_RUN. A key with several runs is longer than a
// window, so at most two of those start in each: one of the key at its first place, and the first
// run of the key at its last. So each has a fixed slot.
DEVICE u32 slot_of(u32 start, u32 run) {
    return (start / HOT_RUN + run) * 2 + (run == 0 && start % HOT_RUN != 0);
}

DEVICE float* sum_of(const Sums& sums, u32 group) {
    return row_of(sums.rows, sums.places ? sums.places[group] : group);
}

// NaN fails the comparison too.
DEVICE bool is_fine(const Sums& sums, float value) { return fabsf(value) <= sums.limit; }

// All threads fetch a tile of rows into `tile`, and then one thread adds up each of its columns.
template <int N>
DEVICE void sum_runs(const ReduceHot& a, float* tile) {
    const Team team(a.shape);
    const u32 teams = THREADS / team.size, columns = team.size * N, pieces = a.shape.dim / N;
#pragma unroll 1
    for (u32 item = blockIdx.x, items = a.hot[0]; item < items; item += gridDim.x) {
        const u32 begin = a.hot[1 + item], group = a.labels[begin];
        const u32 start = a.gradients.starts[group], end = a.gradients.starts[group + 1];
        const u32 stop = min(begin + HOT_RUN, end);
        const bool whole = end - start <= HOT_RUN;
        float* to = whole ? sum_of(a.sums, group)
                          : row_of(a.runs, slot_of(start, (begin - start) / HOT_RUN));
#pragma unroll 1
        for (u32 base = 0; base < pieces; base += team.size) {
            const u32 piece = min(base + team.lane, pieces - 1), element = base * N + threadIdx.x;
            const bool adds = threadIdx.x < columns && element < a.shape.dim;
            float sum = NOTHING;
#pragma unroll 1
            for (u32 at = begin; at < stop; at += DEPTH * teams) {
                // A thread past the end repeats the last load, so no branch lies between two.
                Piece<N> values[DEPTH];
#pragma unroll
                for (u32 i = 0; i < DEPTH; ++i) {
                    const u32 turn = at + i * teams + (threadIdx.x >> a.shape.team_log2);
                    values[i] = load_term<N>(gradient_at(a.gradients, min(turn, stop - 1)), piece);
                }
#pragma unroll
                for (u32 i = 0; i < DEPTH; ++i) store(tile, i * THREADS + threadIdx.x, values[i]);
                __syncthreads();
                const u32 rows = adds ? min(DEPTH * teams, stop - at) : 0;
#pragma unroll 8
                for (u32 row = 0; row < rows; ++row) sum += tile[row * columns + threadIdx.x];
                __syncthreads();
            }
            if (adds) to[element] = sum;
            if (adds && whole && !is_fine(a.sums, sum)) poke(a.sums.refused, 1);
        }
    }
}

DEEP_KERNEL(reduce_hot, ReduceHot) {
    __shared__ Piece<4> tile[DEPTH * THREADS];
    a.shape.wide ? sum_runs<4>(a, tile[0].at) : sum_runs<1>(a, tile[0].at);
}

// The row of gradients that is the whole sum of the occurrences from `start` to `end`, or NONE.
DEVICE u32 lone_source(const Gradients& g, u32 start, u32 end) {
    if (end - start != 1) return NONE;
    const u32 i = g.order[start];
    return !g.sources ? i : g.shares[i] == 1.0f ? g.sources[i] : NONE;
}

template <int N>
DEVICE void sum_groups(const ReduceSums& a) {
    const Team team(a.shape);
    FOR_TEAM(group, team, count_of(a.len)) {
        const u32 start = a.gradients.starts[group], end = a.gradients.starts[group + 1];
        const u32 runs = (end - start + HOT_RUN - 1) / HOT_RUN;
        const u32 lone = a.lone ? lone_source(a.gradients, start, end) : NONE;
        if (a.lone && team.lane == 0) a.lone[group] = lone;
        if (runs == 1 && end - start > TEAM_RUN) continue;
        float* to = sum_of(a.sums, group);
        bool fine = true;
        FOR_LANE(piece, team, a.shape) {
            Piece<N> sum = splat<N>(NOTHING);
            if (runs == 1) {
                sum = add_terms(sum, piece, start, end,
                                [&](u32 turn) { return gradient_at(a.gradients, turn); });
            } else {
                sum = add_terms(sum, piece, 0, runs, [&](u32 run) {
                    return Term{row_of(a.runs, slot_of(start, run)), 1.0f};
                });
            }
            FOR_PIECE(c) fine &= is_fine(a.sums, sum.at[c]);
            if (lone == NONE) store(to, piece, sum);
        }
        if (!fine) poke(a.sums.refused, 1);
    }
}

DEEP_KERNEL(reduce_sums, ReduceSums) { BY_PIECE(sum_groups, a); }

// Tells the host how the sums turned out, and clears the flag for the next ones.
KERNEL(reduce_report, ReduceReport) {
    if (!is_first_thread()) return;
    a.to[0] = *a.refused;
    a.to[1] = *a.total;
    a.to[2] = *a.same;
    *a.refused = 0;
}

// Counts the occurrences of each key, for admission. A position may stand for several.
KERNEL(reduce_counts, ReduceCounts) {
    FOR_EACH(group, count_of(a.len)) {
        const u32 start = a.starts[group], end = a.starts[group + 1];
        u32 total = a.counts ? 0 : end - start;
#pragma unroll 1
        for (u32 turn = start; a.counts && turn < end; ++turn) {
            total += min(a.counts[a.order[turn]], NONE - total);
        }
        a.totals[a.places[group]] = total;
    }
}
