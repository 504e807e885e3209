// Copies rows by number: out of a table, into it, or between two buffers.
#include "half.cuh"

// A row's address takes three dependent loads, so a team takes each for a run of rows at once.
constexpr u32 RUN = 4;

#define FOR_RUN(r) _Pragma("unroll") for (u32 r = 0; r < RUN; ++r)

struct Run {
    u32 rows[RUN];
    u64 pages[RUN];
};

// The rows of the items from `first` on. Those from `len` on have none.
DEVICE Run run_of(const Rows& rows, const Pick& pick, u32 first, u32 len) {
    Run run;
    FOR_RUN(r) run.rows[r] = min(first + r, len - 1);
    if (pick.groups) FOR_RUN(r) run.rows[r] = pick.groups[run.rows[r]];
    if (pick.rows) FOR_RUN(r) run.rows[r] = pick.rows[run.rows[r]];
    FOR_RUN(r) run.pages[r] = page_of(rows, run.rows[r]);
    FOR_RUN(r) if (first + r >= len) run.rows[r] = NONE;
    return run;
}

template <int N, bool HALF>
DEVICE void copy(const CopyRows& a) {
    const Team team(a.shape);
    const u32 len = count_of(a.len);
    FOR_TEAM(i, team, (len + RUN - 1) / RUN) {
        const Run from = run_of(a.from, a.from_pick, i * RUN, len);
        const Run to = run_of(a.to, a.to_pick, i * RUN, len);
        FOR_LANE(piece, team, a.shape) {
            Piece<N> values[RUN];
            FOR_RUN(r) {
                const float* row = row_in(from.pages[r], a.from, from.rows[r]);
                values[r] = from.rows[r] == NONE      ? splat<N>(0.0f)
                            : HALF && is_half(a.from) ? load_half<N>(a.from.float16, row, piece)
                                                      : load<N>(row, piece);
            }
            FOR_RUN(r) {
                float* row = row_in(to.pages[r], a.to, to.rows[r]);
                if (to.rows[r] == NONE) continue;
                HALF && is_half(a.to) ? store_half(a.to.float16, row, piece, values[r])
                                      : store(row, piece, values[r]);
            }
        }
    }
}

KERNEL(copy_rows, CopyRows) { BY_PIECE_AND_TYPE(copy, a, is_half(a.from) || is_half(a.to)); }
