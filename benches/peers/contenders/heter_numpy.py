"""`heter_ps.Table` with row-wise Adagrad, on raw ids: the work of the Rust contender."""

from __future__ import annotations

import numpy as np

import heter_ps
from peers import workload
from peers.contenders import serve, threads


class HeterNumpy:
    def __init__(self, rows: int, dim: int, _tables: int) -> None:
        optimizer = heter_ps.RowwiseAdagrad(workload.LEARNING_RATE)
        self.table = heter_ps.Table(dim, optimizer, threads=threads())
        # The table's own arrays start on a cache line, as those of Rust's contender and torch do.
        self.out, self.grads = (self.table.lookup(np.arange(workload.BATCH)) for _ in range(2))
        self.grads[:] = workload.gradients(workload.BATCH, dim)
        for keys in workload.all_keys(rows):
            self.table.push(keys, self.grads[: len(keys)])

    def prepare(self, rows: np.ndarray, _offsets: np.ndarray) -> np.ndarray:
        return workload.raw_keys(rows)

    def lookup(self, keys: np.ndarray) -> np.ndarray:
        return self.table.lookup(keys, out=self.out)

    def step(self, keys: np.ndarray) -> None:
        self.table.pull(keys, out=self.out)
        self.table.push(keys, self.grads)


if __name__ == "__main__":
    serve(HeterNumpy)
