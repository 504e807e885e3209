// Notes when and how often rows were used.
#include "score.cuh"

KERNEL(note_usage, NoteUsage) {
    FOR_EACH(i, count_of(a.len)) {
        const u32 row = pick(a.pick, i);
        if (row == NONE) continue;
        *row_of<u64>(a.ticks, row) = a.tick;
        if (!a.created && !a.pushed) continue;
        u64* step = row_of<u64>(a.steps, row);
        u32* count = row_of<u32>(a.counts, row);
        const u32 before = a.created ? 0 : aged(a.halvings, *count, *step);
        *count = a.created ? 0 : max(before + 1, before);
        *step = a.step;
        *row_of<u32>(a.days, row) = a.day;
    }
}
