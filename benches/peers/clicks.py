"""Generates clicks in Criteo's form, so that the models can run without its data."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from peers import workload

INTEGERS, CATEGORIES = 13, 26


def write(path: Path, examples: int) -> None:
    """Categories are Zipf, over 10 to a million values. Labels follow an FM on some of them."""
    random = np.random.default_rng(3)
    integers = random.lognormal(2, 2, (examples, INTEGERS)).astype(np.int64)
    sizes = np.geomspace(10, 1e6, CATEGORIES).astype(np.int64)
    columns = [random.permutation(workload.draw("zipf", size, examples)) for size in sizes]
    logits = np.full(examples, -1.2)
    for size, column in zip(sizes, columns, strict=True):
        logits += random.normal(0, 0.25, size)[column]
    for first in range(0, 8, 2):
        left, right = (random.normal(0, 0.6, (sizes[n], 2))[columns[n]] for n in (first, first + 1))
        logits += (left * right).sum(1)
    labels = random.random(examples) < 1 / (1 + np.exp(-logits))
    ids = workload.raw_keys(np.stack(columns, 1)) & 0xFFFFFFFF
    formats = ["%d"] * (1 + INTEGERS) + ["%08x"] * CATEGORIES
    np.savetxt(path, np.column_stack([labels, integers, ids]), formats, delimiter="\t")
