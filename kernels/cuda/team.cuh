// A team is the run of lanes, a power of two within one warp, that moves one row.
#pragma once
#include "launch.cuh"

// `N` neighbouring floats of a row, moved by one access: 16 bytes where alignment allows, else 4.
template <int N>
struct alignas(4 * N) Piece {
    float at[N];
};

#define FOR_PIECE(c) _Pragma("unroll") for (int c = 0; c < N; ++c)

template <int N>
DEVICE Piece<N> splat(float value) {
    Piece<N> piece;
    FOR_PIECE(c) piece.at[c] = value;
    return piece;
}

template <int N>
DEVICE Piece<N> load(const float* row, u32 piece) {
    return reinterpret_cast<const Piece<N>*>(row)[piece];
}

template <int N>
DEVICE void store(float* row, u32 piece, const Piece<N>& value) {
    reinterpret_cast<Piece<N>*>(row)[piece] = value;
}

struct Team {
    u32 size;    // Lanes in the team.
    u32 lane;    // This thread's place in it.
    u32 first;   // The first item of the team,
    u32 stride;  // and the distance to its next.

    __device__ __forceinline__ explicit Team(const Shape& shape) {
        size = 1u << shape.team_log2;
        lane = threadIdx.x & (size - 1);
        first = (blockIdx.x * THREADS + threadIdx.x) >> shape.team_log2;
        stride = (gridDim.x * THREADS) >> shape.team_log2;
    }

    // The team's lanes within its warp.
    __device__ __forceinline__ u32 mask() const {
        return (ALL_LANES >> (WARP - size)) << (threadIdx.x % WARP - lane);
    }

    // Whether any lane of the team says `yes`.
    __device__ __forceinline__ bool any(bool yes) const { return __any_sync(mask(), yes); }

    // The `value` of the team's lane `from`.
    __device__ __forceinline__ float share(float value, u32 from) const {
        return __shfl_sync(mask(), value, from, size);
    }
};

// Deals the items below `n` out to teams.
#define FOR_TEAM(i, team, n)                                                                       \
    _Pragma("unroll 1") for (u32 i = team.first, i##_end = (n); i < i##_end; i += team.stride)

// Deals the pieces of a row out to the lanes of its team.
#define FOR_LANE(piece, team, shape)                                                               \
    _Pragma("unroll 1") for (u32 piece = team.lane; piece < shape.dim / N; piece += team.size)

// Calls `body<N>(a)` with the widest piece that the host found the buffers aligned for.
#define BY_PIECE(body, a) (a.shape.wide ? body<4>(a) : body<1>(a))

// The sum of `terms(piece)` over a row, in the order that every backend keeps: element i goes to
// accumulator i mod 8, and the eight are combined by a fixed tree. Every lane gets the result.
template <int N, class Terms>
DEVICE float row_sum(const Team& team, u32 dim, Terms terms) {
    constexpr u32 OCTET = 8 / N;
    const u32 pieces = dim / N;
    // A team is smaller than an octet only if it covers the row, so the spare lanes are zero.
    const u32 step = min(OCTET, team.size);
    Piece<N> sum = splat<N>(0.0f);
#pragma unroll 1
    for (u32 base = 0; base < pieces; base += team.size) {
        const Piece<N> mine = base + team.lane < pieces ? terms(base + team.lane) : splat<N>(0.0f);
#pragma unroll 1
        for (u32 from = 0; from < min(team.size, pieces - base); from += step) {
            FOR_PIECE(c) sum.at[c] += team.share(mine.at[c], from + team.lane % OCTET);
        }
    }
    float l[8];
#pragma unroll
    for (u32 i = 0; i < 8; ++i) l[i] = i / N < step ? team.share(sum.at[i % N], i / N) : 0.0f;
    return ((l[0] + l[4]) + (l[2] + l[6])) + ((l[1] + l[5]) + (l[3] + l[7]));
}

// One term of a weighted sum of rows. A term without a row counts as zeros.
struct Term {
    const float* row;
    float scale;
};

template <int N>
DEVICE Piece<N> load_term(const Term& term, u32 piece) {
    Piece<N> value = term.row ? load<N>(term.row, piece) : splat<N>(0.0f);
    FOR_PIECE(c) value.at[c] *= term.scale;
    return value;
}

// The loads that a thread of a DEEP_KERNEL has in flight before its first addition waits.
constexpr u32 DEPTH = 8;

// Adds `piece` of the terms from `begin` to `end` to `sum`, in that order.
template <int N, class Terms>
DEVICE Piece<N> add_terms(Piece<N> sum, u32 piece, u32 begin, u32 end, Terms terms) {
    const auto scaled = [&](u32 i) { return load_term<N>(terms(i), piece); };
#pragma unroll 1
    for (; end - begin >= DEPTH; begin += DEPTH) {
        Piece<N> values[DEPTH];
#pragma unroll
        for (u32 i = 0; i < DEPTH; ++i) values[i] = scaled(begin + i);
#pragma unroll
        for (u32 i = 0; i < DEPTH; ++i) FOR_PIECE(c) sum.at[c] += values[i].at[c];
    }
#pragma unroll 1
    for (; begin < end; ++begin) {
        const Piece<N> value = scaled(begin);
        FOR_PIECE(c) sum.at[c] += value.at[c];
    }
    return sum;
}
