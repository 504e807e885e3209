"""`nn.Embedding` and `nn.EmbeddingBag` with sparse gradients and Adagrad, on row numbers."""

from __future__ import annotations

import numpy as np
import torch
from torch import nn

from peers import workload
from peers.contenders import serve

#: The arguments of each table's module.
Batch = list[tuple[torch.Tensor, ...]]


class PyTorch:
    def __init__(self, rows: int, dim: int, tables: int) -> None:
        self.pooled = tables > 1
        weights = (torch.empty(rows, dim).uniform_(-0.01, 0.01) for _ in range(tables))
        kind = nn.EmbeddingBag if self.pooled else nn.Embedding
        options = {"mode": "sum", "include_last_offset": True} if self.pooled else {}
        self.modules = [kind(rows, dim, sparse=True, _weight=w, **options) for w in weights]
        parameters = [module.weight for module in self.modules]
        self.optimizer = torch.optim.Adagrad(parameters, lr=workload.LEARNING_RATE)
        outputs = workload.BAGS if self.pooled else workload.BATCH
        self.grads = [torch.tensor(workload.gradients(outputs, dim)) for _ in range(tables)]

    def prepare(self, rows: np.ndarray, offsets: np.ndarray) -> Batch:
        if not self.pooled:
            return [(torch.tensor(rows),)]
        slices = torch.tensor(rows).chunk(len(self.modules))
        return list(zip(slices, torch.tensor(offsets), strict=True))

    def forward(self, batch: Batch) -> list[torch.Tensor]:
        return [module(*inputs) for module, inputs in zip(self.modules, batch, strict=True)]

    def lookup(self, batch: Batch) -> list[torch.Tensor]:
        with torch.no_grad():
            return self.forward(batch)

    def step(self, batch: Batch) -> None:
        torch.autograd.backward(self.forward(batch), self.grads)
        self.optimizer.step()
        self.optimizer.zero_grad()


if __name__ == "__main__":
    torch.sparse.check_sparse_tensor_invariants.disable()
    serve(PyTorch)
