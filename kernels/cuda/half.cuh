// Weights in 16 bits: loaded as floats, and stored rounded. The twin of `Precision` in heter-table.
#pragma once
#include "hash.cuh"
#include "team.cuh"

// The least normal float16, and how much larger the bias of a float's exponent is.
constexpr float F16_NORMAL = 1.0f / 16384.0f;
constexpr u32 F16_BIAS = 112;

DEVICE bool is_half(const Rows& rows) { return rows.float16 || rows.bfloat16; }

DEVICE float largest(const Rows& rows) {
    return rows.float16 ? 65504.0f : __uint_as_float(0x7f7f0000u);
}

DEVICE float widen(bool float16, u32 bits) {
    if (!float16) return __uint_as_float(bits << 16);
    // A subnormal is read as the normal value that lies F16_NORMAL above it.
    const bool small = (bits & 0x7c00) == 0;
    const float raised = __uint_as_float(((bits & 0x7fff) << 13) + ((F16_BIAS + small) << 23));
    const float size = raised - (small ? F16_NORMAL : 0.0f);
    return __uint_as_float(__float_as_uint(size) | (bits & 0x8000) << 16);
}

// Adds the 16 bits of `noise(kept bits)` below the last place of `value`, and cuts off what lies there.
template <class Noise>
DEVICE u32 cut(bool float16, float value, Noise noise) {
    const u32 bits = __float_as_uint(value);
    if (!float16) return (bits + noise(bits >> 16)) >> 16;
    const bool small = fabsf(value) < F16_NORMAL;
    const u32 raised = __float_as_uint(fabsf(value) + (small ? F16_NORMAL : 0.0f));
    const u32 size = ((raised + (noise(raised >> 13) >> 3)) >> 13) - ((F16_BIAS + small) << 10);
    return size | (bits >> 16 & 0x8000);
}

// `N` neighbouring weights, moved by one access.
template <int N>
struct alignas(2 * N) Halves {
    unsigned short at[N];
};

template <int N>
DEVICE Piece<N> load_half(bool float16, const float* row, u32 piece) {
    const Halves<N> halves = reinterpret_cast<const Halves<N>*>(row)[piece];
    Piece<N> value;
    FOR_PIECE(c) value.at[c] = widen(float16, halves.at[c]);
    return value;
}

// Stores the nearest values, and of two the even.
template <int N>
DEVICE void store_half(bool float16, float* row, u32 piece, const Piece<N>& value) {
    Halves<N> halves;
    FOR_PIECE(c) halves.at[c] = cut(float16, value.at[c], [](u32 kept) { return 0x7fff + (kept & 1); });
    reinterpret_cast<Halves<N>*>(row)[piece] = halves;
}

// Rounds each value up or down, by chances that keep its mean. `first` is the row's random number.
template <int N>
DEVICE void store_randomly(bool float16, float* row, u32 piece, const Piece<N>& value, u32 first) {
    Halves<N> halves;
    FOR_PIECE(c) {
        const u32 draw = mix32(first + (piece * N + c) * 0x9e3779b9u) >> 16;
        halves.at[c] = cut(float16, value.at[c], [&](u32) { return draw; });
    }
    reinterpret_cast<Halves<N>*>(row)[piece] = halves;
}

// A `Term` whose row has 16 bits.
struct HalfTerm {
    Term term;
    bool float16;
};

template <int N>
DEVICE Piece<N> load_term(const HalfTerm& of, u32 piece) {
    Piece<N> value = of.term.row ? load_half<N>(of.float16, of.term.row, piece) : splat<N>(0.0f);
    FOR_PIECE(c) value.at[c] *= of.term.scale;
    return value;
}

// Calls `body<N, HALF>(a)`, so that the path of floats has no branch on their type.
#define BY_PIECE_AND_TYPE(body, a, half)                                                           \
    ((half) ? (a.shape.wide ? body<4, true>(a) : body<1, true>(a))                                 \
            : (a.shape.wide ? body<4, false>(a) : body<1, false>(a)))
