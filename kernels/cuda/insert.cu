// The second half of find-or-insert: gives each key that was not found a row and its first value.
#include "half.cuh"
#include "index.cuh"
#include "numbers.cuh"

KERNEL(insert_keys, InsertKeys) {
    FOR_EACH(rank, count_takers(a.numbers, a.len)) {
        const u32 group = a.missing[rank];
        const u32 row = take_number(a.numbers, rank);
        insert(a.index, a.keys[group], row);
        *row_of<u64>(a.row_keys, row) = a.keys[group];
        a.rows[group] = row;
    }
}

// The twin of `Initializer::fill` in heter-table.
DEVICE float first_value(const Initial& initial, u64 hash, u32 element) {
    if (initial.scale == 0.0f) return initial.offset;
    const u32 a = mix32(u32(hash) + element * 0x9e3779b9u);
    const u32 b = mix32(a ^ u32(hash >> 32));
    const int bell = int((a & 0xffff) + (a >> 16) + (b & 0xffff) + (b >> 16)) - 131070;
    return initial.offset + initial.scale * float(initial.bell ? bell : int(b >> 8));
}

template <int N>
DEVICE void initialise(const InitialiseRows& a) {
    const Team team(a.shape);
    FOR_TEAM(i, team, count_of(a.len)) {
        const u32 group = a.pick.groups[i];
        const u64 hash = a.initial.scale == 0.0f ? 0 : mix(a.keys[group] ^ a.initial.stream);
        const u32 number = a.pick.rows[group];
        float* row = row_of(a.to, number);
        FOR_LANE(piece, team, a.shape) {
            Piece<N> value;
            FOR_PIECE(c) value.at[c] = first_value(a.initial, hash, piece * N + c);
            is_half(a.to) ? store_half(a.to.float16, row, piece, value) : store(row, piece, value);
        }
#pragma unroll 1
        for (u32 s = 0; s < MAX_STATES && a.states[s].stride != 0; ++s) {
            float* state = row_of(a.states[s], number);
            if (a.states[s].stride == a.shape.dim) {
                FOR_LANE(piece, team, a.shape) store(state, piece, splat<N>(a.firsts[s]));
            } else if (team.lane == 0) {
                *state = a.firsts[s];
            }
        }
    }
}

KERNEL(initialise_rows, InitialiseRows) { BY_PIECE(initialise, a); }
