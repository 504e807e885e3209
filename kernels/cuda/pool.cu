// Pools the rows of each bag, and spreads a bag's gradient back over its keys.
#include "half.cuh"

DEVICE float divisor(const Bags& bags, u32 bag) {
    return bags.mean ? float(max(u32(bags.offsets[bag + 1] - bags.offsets[bag]), 1u)) : 1.0f;
}

DEVICE float weight(const Bags& bags, u32 i) { return bags.weights ? bags.weights[i] : 1.0f; }

template <int N, bool HALF>
DEVICE void pool(const PoolRows& a) {
    const Team team(a.shape);
    FOR_TEAM(bag, team, a.bags.len) {
        const u32 begin = a.bags.offsets[bag], end = a.bags.offsets[bag + 1];
        FOR_LANE(piece, team, a.shape) {
            Piece<N> sum = add_terms(splat<N>(0.0f), piece, begin, end, [&](u32 i) {
                const u32 row = pick(a.from_pick, i);
                const Term term{row == NONE ? nullptr : row_of(a.from, row), weight(a.bags, i)};
                if constexpr (HALF) return HalfTerm{term, a.from.float16};
                else return term;
            });
            if (a.bags.mean) FOR_PIECE(c) sum.at[c] /= divisor(a.bags, bag);
            store(row_of(a.to, bag), piece, sum);
        }
    }
}

DEEP_KERNEL(pool_rows, PoolRows) { BY_PIECE_AND_TYPE(pool, a, is_half(a.from)); }

// The twin of `Bags::check` in heter-table.
KERNEL(check_bags, CheckBags) {
    const u64* offsets = a.bags.offsets;
    bool fine = !is_first_thread() || (offsets[0] == 0 && offsets[a.bags.len] == a.len);
    FOR_EACH(bag, a.bags.len) fine &= offsets[bag] <= offsets[bag + 1];
    FOR_EACH(i, a.bags.weights ? a.len : 0) fine &= isfinite(a.bags.weights[i]);
    if (!fine) poke(a.refused, 1);
}

// Gives each key the number of its bag and its share of that bag's gradient. Whatever the offsets
// hold, that is one of the bags, so a push may run before it hears of the check.
KERNEL(spread_bags, SpreadBags) {
    FOR_EACH(i, a.len) {
        // The last bag that starts at or before `i`, since empty ones may start there too.
        u32 bag = 0;
        for (u32 end = a.bags.len; end - bag > 1;) {
            const u32 middle = bag + (end - bag) / 2;
            (a.bags.offsets[middle] <= i ? bag : end) = middle;
        }
        a.sources[i] = bag;
        a.shares[i] = weight(a.bags, i) / divisor(a.bags, bag);
    }
}
