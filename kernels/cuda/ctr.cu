// The counts of CTR rows, and the row numbers of their vectors.
//
// A summed push is [show, click, the scalar's gradient, the vector's gradient]. A mark is a row for
// a key that is to gain or lose its vector, and NONE for the others.
#include "numbers.cuh"
#include "score.cuh"
#include "team.cuh"

KERNEL(ctr_create, CtrCreate) {
    FOR_EACH(i, count_of(a.len)) {
        const u32 row = pick(a.pick, i);
        *row_of(a.counts.shows, row) = *row_of(a.counts.clicks, row) = 0.0f;
        *row_of(a.delta_scores, row) = 0.0f;
        *row_of<int>(a.slots, row) = -1;
        *row_of<u32>(a.vectors, row) = NONE;
    }
}

KERNEL(ctr_find, CtrFind) {
    FOR_EACH(i, count_of(a.len)) {
        a.found[i] = a.rows[i] == NONE ? NONE : *row_of<u32>(a.vectors, a.rows[i]);
    }
}

KERNEL(ctr_divide, CtrDivide) {
    constexpr int N = 1;
    const Team team(a.shape);
    FOR_TEAM(i, team, count_of(a.len)) {
        float* sum = row_of(a.sums, i);
        const float show = sum[0];
        if (show <= 0.0f) continue;
        FOR_LANE(at, team, a.shape) {
            // A tiny share of a show must not lift a gradient out of the range that was checked.
            const float g = sum[a.first + at] / show;
            sum[a.first + at] = g < -a.limit ? -a.limit : g > a.limit ? a.limit : g;
        }
    }
}

KERNEL(ctr_count, CtrCount) {
    FOR_EACH(i, count_of(a.len)) {
        const u32 row = a.rows[i];
        a.marks[i] = NONE;
        if (row == NONE) continue;
        const float* sum = row_of(a.sums, i);
        if (a.new_slots) *row_of<u32>(a.slots, row) = a.new_slots[i];
        const float show = *row_of(a.counts.shows, row) += sum[0];
        const float click = *row_of(a.counts.clicks, row) += sum[1];
        float* delta_score = row_of(a.delta_scores, row);
        const float gained = *delta_score + score(a.counts, sum[0], sum[1]);
        if (isfinite(gained)) *delta_score = gained;
        if (a.found[i] == NONE && score(a.counts, show, click) >= a.threshold) a.marks[i] = row;
    }
}

KERNEL(ctr_mark, CtrMark) {
    FOR_EACH(i, count_of(a.len)) {
        const u32 row = a.rows[i];
        const bool wants = a.wanted && a.wanted[i];
        const bool changes = row != NONE && wants != (*row_of<u32>(a.vectors, row) != NONE);
        a.marks[i] = changes && wants == a.gaining ? row : NONE;
    }
}

KERNEL(ctr_attach, CtrAttach) {
    FOR_EACH(rank, count_takers(a.numbers, a.len)) {
        const u32 i = a.chosen[rank];
        a.found[i] = *row_of<u32>(a.vectors, a.rows[i]) = take_number(a.numbers, rank);
    }
}

KERNEL(ctr_detach, CtrDetach) {
    FOR_EACH(rank, count_of(a.len)) {
        u32* vector = row_of<u32>(a.vectors, a.rows[a.chosen[rank]]);
        give_number(a.numbers, rank, *vector);
        *vector = NONE;
    }
}
