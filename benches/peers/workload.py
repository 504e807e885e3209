"""The standard workload, written to files so that every contender sees the same batches."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

FEATURES = 26
#: Keys in a batch: 4,096 examples of 26 features.
BATCH = 4096 * FEATURES
#: Bags that each of the 26 tables gets in a pooled batch, which makes 8 keys a bag on average.
BAGS = 512
ZIPF_EXPONENT = 1.05
LEARNING_RATE = 0.05


def raw_keys(rows: np.ndarray) -> np.ndarray:
    """The raw id of each row number: its SplitMix64, as int64."""
    x = rows.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (x ^ (x >> np.uint64(31))).view(np.int64)


def all_keys(rows: int) -> list[np.ndarray]:
    """The raw ids of a table of `rows` rows, in batches."""
    return [raw_keys(np.arange(at, min(at + BATCH, rows))) for at in range(0, rows, BATCH)]


def gradients(rows: int, dim: int) -> np.ndarray:
    return np.random.default_rng(1).uniform(-0.01, 0.01, (rows, dim)).astype(np.float32)


def draw(distribution: str, rows: int, count: int) -> np.ndarray:
    """`count` row numbers below `rows`."""
    random = np.random.default_rng(0)
    if distribution == "new":
        return np.arange(count)
    if distribution == "uniform":
        return random.integers(rows, size=count)
    cumulative = np.cumsum(np.arange(1, rows + 1, dtype=np.float64) ** -ZIPF_EXPONENT)
    ranks = np.searchsorted(cumulative, random.random(count) * cumulative[-1])
    return random.permutation(rows)[ranks]


def write(folder: Path, distribution: str, rows: int, batches: int) -> dict[str, Any]:
    """Writes `batches` batches, and gives the request that makes a contender load them.

    For pooled bags, each table takes an equal slice of a batch, and cuts it at its offsets.
    """
    stem = f"{distribution}-{rows}-{batches}"
    files = {"rows": folder / f"{stem}.rows", "offsets": folder / f"{stem}.offsets"}
    if not files["rows"].exists():
        draw(distribution, rows, batches * BATCH).astype("<u4").tofile(files["rows"])
        share = BATCH // FEATURES
        cuts = np.random.default_rng(2).integers(share + 1, size=(batches, FEATURES, BAGS + 1))
        cuts[..., 0], cuts[..., -1] = 0, share
        np.sort(cuts).astype("<u4").tofile(files["offsets"])
    return {"call": "load", **{name: str(path) for name, path in files.items()}}


def as_one_table(rows: np.ndarray, offsets: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """A pooled batch for one table in which the 26, each of `size` rows, lie end to end."""
    firsts = np.repeat(np.arange(FEATURES) * size, BATCH // FEATURES)
    return rows + firsts, np.concatenate([[0], np.diff(offsets).cumsum()])


def read(request: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The row numbers (batch, key) and offsets (batch, table, bag) that `write` wrote."""
    rows = np.fromfile(request["rows"], "<u4").astype(np.int64).reshape(-1, BATCH)
    offsets = np.fromfile(request["offsets"], "<u4").astype(np.int64)
    return rows, offsets.reshape(-1, FEATURES, BAGS + 1)
