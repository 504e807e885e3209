// Copies rows by number: out of a table, into it, or between two buffers.
#include "team.cuh"

template <int N>
DEVICE void copy(const CopyRows& a) {
    // A row's address takes three dependent loads, so a team keeps several rows in flight.
    constexpr u32 RUN = 4;
    const Team team(a.shape);
    const u32 len = count_of(a.len);
    FOR_TEAM(run, team, (len + RUN - 1) / RUN) {
        const float* from[RUN];
        float* to[RUN];
#pragma unroll
        for (u32 r = 0; r < RUN; ++r) {
            const u32 i = run * RUN + r;
            const u32 source = i < len ? pick(a.from_pick, i) : NONE;
            const u32 target = i < len ? pick(a.to_pick, i) : NONE;
            from[r] = source == NONE ? nullptr : row_of(a.from, source);
            to[r] = target == NONE ? nullptr : row_of(a.to, target);
        }
        FOR_LANE(piece, team, a.shape) {
            Piece<N> values[RUN];
#pragma unroll
            for (u32 r = 0; r < RUN; ++r) {
                values[r] = from[r] ? load<N>(from[r], piece) : splat<N>(0.0f);
            }
#pragma unroll
            for (u32 r = 0; r < RUN; ++r) {
                if (to[r]) store(to[r], piece, values[r]);
            }
        }
    }
}

KERNEL(copy_rows, CopyRows) { BY_PIECE(copy, a); }
