"""The modules of `heter_ps.torch` with Adagrad, on raw ids: the work of the PyTorch contender."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

import heter_ps
from heter_ps.torch import Embedding, EmbeddingBagCollection, SparseOptimizer, TableConfig
from peers import workload
from peers.contenders import serve


class HeterTorch:
    def __init__(self, rows: int, dim: int, tables: int) -> None:
        self.pooled = tables > 1
        adagrad = heter_ps.Adagrad(workload.LEARNING_RATE)
        if self.pooled:
            configs = [TableConfig(f"t{number}", dim) for number in range(tables)]
            self.module = EmbeddingBagCollection(configs, adagrad)
            self.grads = torch.tensor(workload.gradients(workload.BAGS, tables * dim))
        else:
            self.module = Embedding(dim, adagrad)
            self.grads = torch.tensor(workload.gradients(workload.BATCH, dim))
        self.optimizer = SparseOptimizer(self.module)
        grads = workload.gradients(workload.BATCH, dim)
        for table in self.module.tables.values():
            for keys in workload.all_keys(rows):
                table.push(keys, grads[: len(keys)])

    def prepare(self, rows: np.ndarray, offsets: np.ndarray) -> Any:
        keys = torch.tensor(workload.raw_keys(rows))
        if not self.pooled:
            return keys
        bags = zip(keys.chunk(len(offsets)), torch.tensor(offsets[:, :-1]), strict=True)
        return dict(zip(self.module.tables, bags, strict=True))

    def forward(self, batch: Any) -> torch.Tensor:
        return self.module(batch).values() if self.pooled else self.module(batch)

    def lookup(self, batch: Any) -> torch.Tensor:
        with torch.no_grad():
            return self.forward(batch)

    def step(self, batch: Any) -> None:
        self.forward(batch).backward(self.grads)
        self.optimizer.step()
        self.optimizer.zero_grad()


if __name__ == "__main__":
    serve(HeterTorch)
