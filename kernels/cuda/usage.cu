// Notes when and how often rows were used.
#include "launch.cuh"

KERNEL(note_usage, NoteUsage) {
    FOR_EACH(i, count_of(a.len)) {
        const u32 row = pick(a.pick, i);
        if (row == NONE) continue;
        *row_of<u64>(a.ticks, row) = a.tick;
        if (!a.created && !a.pushed) continue;
        *row_of<u64>(a.steps, row) = a.step;
        *row_of<u32>(a.days, row) = a.day;
        u32* count = row_of<u32>(a.counts, row);
        *count = a.created ? 0 : max(*count + 1, *count);
    }
}
