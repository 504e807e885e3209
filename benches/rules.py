"""Times the standard step under rules written in Python, beside the same rules in Rust.

After `cargo xtask peers` has built the package:

    PYTHONPATH=benches:target/python/release/site cargo xtask python benches/rules.py [ROWS]
"""

from __future__ import annotations

import sys
import time
from statistics import median

import numpy as np

import heter_ps
from peers import workload

BATCHES = 40


class RowwiseAdagrad(heter_ps.Rule):
    hyperparameters = {"lr": 0.01, "eps": 1e-8, "weight_decay": 0.0}
    per_row = {"sum": 0.0}

    def update(self, row: heter_ps.Row) -> None:
        g = row.g + row.weight_decay * row.w
        row.sum += (g * g).mean()
        row.w -= row.lr / (row.sum.sqrt() + row.eps) * g


class Adam(heter_ps.Rule):
    hyperparameters = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0}
    per_element = {"m": 0.0, "v": 0.0}
    per_row = {"power1": 1.0, "power2": 1.0}

    def update(self, row: heter_ps.Row) -> None:
        first, second = row.power1 * row.beta1, row.power2 * row.beta2
        row.power1 = heter_ps.where(first < 1e-20, 0, first)
        row.power2 = heter_ps.where(second < 1e-20, 0, second)
        correction, g = (1 - row.power2).sqrt(), row.g + row.weight_decay * row.w
        row.m = row.beta1 * row.m + (1 - row.beta1) * g
        row.v = row.beta2 * row.v + (1 - row.beta2) * g**2
        rate = row.lr * correction / (1 - row.power1)
        row.w -= rate * row.m / (row.v.sqrt() + row.eps * correction)


def compare(rules: list[heter_ps.Optimizer], dim: int, rows: int) -> None:
    tables = [heter_ps.Table(dim, rule, capacity=rows) for rule in rules]
    out, grads = (tables[0].lookup(np.arange(workload.BATCH)) for _ in range(2))
    grads[:] = workload.gradients(workload.BATCH, dim)
    for table in tables:
        for keys in workload.all_keys(rows):
            table.pull(keys, out[: len(keys)])
    for distribution in ("zipf", "uniform"):
        drawn = workload.raw_keys(workload.draw(distribution, rows, BATCHES * workload.BATCH))
        seconds: list[list[float]] = [[], []]
        for keys in drawn.reshape(BATCHES, -1):
            for table, own in zip(tables, seconds, strict=True):
                start = time.perf_counter()
                table.pull(keys, out)
                table.push(keys, grads)
                own.append(time.perf_counter() - start)
        assert (tables[0].lookup(keys) == tables[1].lookup(keys)).all(), "the two rules differ"
        rust, python = (median(own) * 1e3 for own in seconds)
        cell = f"{type(rules[0]).__name__}, d{dim} {distribution}"
        print(f"{cell}: Rust {rust:.2f} ms, Python {python:.2f} ms, {python / rust:.2f}")


if __name__ == "__main__":
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 4_000_000
    for width in (16, 64):
        compare([heter_ps.RowwiseAdagrad(0.05), RowwiseAdagrad(0.05)], width, size)
        compare([heter_ps.Adam(), Adam()], width, size)
