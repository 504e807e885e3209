"""`nn.Embedding` and `nn.EmbeddingBag` with sparse gradients and Adagrad, on row numbers.

The 26 tables of pooled bags lie end to end in one module, which is faster than a module for each.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import nn

from peers import workload
from peers.contenders import serve

#: The arguments of the module.
Batch = tuple[torch.Tensor, ...]


class PyTorch:
    def __init__(self, rows: int, dim: int, tables: int) -> None:
        self.pooled, self.rows = tables > 1, rows
        weights = torch.empty(rows * tables, dim).uniform_(-0.01, 0.01)
        kind = nn.EmbeddingBag if self.pooled else nn.Embedding
        options = {"mode": "sum", "include_last_offset": True} if self.pooled else {}
        self.module = kind.from_pretrained(weights, freeze=False, sparse=True, **options)
        self.optimizer = torch.optim.Adagrad(self.module.parameters(), lr=workload.LEARNING_RATE)
        outputs = workload.BAGS * tables if self.pooled else workload.BATCH
        self.grads = torch.tensor(workload.gradients(outputs, dim))

    def prepare(self, rows: np.ndarray, offsets: np.ndarray) -> Batch:
        arrays = workload.as_one_table(rows, offsets, self.rows) if self.pooled else [rows]
        return tuple(map(torch.tensor, arrays))

    def lookup(self, batch: Batch) -> torch.Tensor:
        with torch.no_grad():
            return self.module(*batch)

    def step(self, batch: Batch) -> None:
        self.module(*batch).backward(self.grads)
        self.optimizer.step()
        self.optimizer.zero_grad()


if __name__ == "__main__":
    torch.sparse.check_sparse_tensor_invariants.disable()
    serve(PyTorch)
