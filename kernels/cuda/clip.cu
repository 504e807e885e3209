// Scales each summed gradient down to a norm, if it is longer.
#include "team.cuh"

template <int N>
DEVICE void clip(const ClipSums& a) {
    const Team team(a.shape);
    FOR_TEAM(i, team, count_of(a.len)) {
        float* row = row_of(a.sums, i);
        const float length = sqrtf(row_sum<N>(team, a.shape.dim, [&](u32 piece) {
            Piece<N> squares = load<N>(row, piece);
            FOR_PIECE(c) squares.at[c] *= squares.at[c];
            return squares;
        }));
        if (length <= a.norm) continue;
        FOR_LANE(piece, team, a.shape) {
            Piece<N> values = load<N>(row, piece);
            FOR_PIECE(c) values.at[c] *= a.norm / length;
            store(row, piece, values);
        }
    }
}

KERNEL(clip_sums, ClipSums) { BY_PIECE(clip, a); }
