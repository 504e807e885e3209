// Fills and copies that share a launch among tables, which the driver's own cannot.
#include "launch.cuh"

KERNEL(fill_words, FillWords) { FOR_EACH(i, a.len) a.to[i] = a.value; }

KERNEL(copy_words, CopyWords) { FOR_EACH(i, a.len) a.to[i] = a.from[i]; }
