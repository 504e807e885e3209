"""FBGEMM's table-batched embedding with exact row-wise Adagrad, on row numbers.

Its fastest configuration is many features on one table, int32 indices and no bounds check. One
feature a table would take a scalar kernel, so the 26 tables of pooled bags lie end to end in one.
"""

from __future__ import annotations

import numpy as np
import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

from peers import workload
from peers.contenders import serve

Batch = tuple[torch.Tensor, torch.Tensor]


class Fbgemm:
    def __init__(self, rows: int, dim: int, tables: int) -> None:
        self.pooled, self.rows = tables > 1, rows
        self.module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
            [(rows * tables, dim, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)],
            feature_table_map=[0] * workload.FEATURES,
            optimizer=tbe.OptimType.EXACT_ROWWISE_ADAGRAD,
            learning_rate=workload.LEARNING_RATE,
            stochastic_rounding=False,
            bounds_check_mode=tbe.BoundsCheckMode.NONE,
            embedding_table_index_type=torch.int32,
            embedding_table_offset_type=torch.int32,
        )
        self.module.init_embedding_weights_uniform(-0.01, 0.01)
        examples = workload.BAGS if self.pooled else workload.BATCH // workload.FEATURES
        self.grads = torch.tensor(workload.gradients(examples, workload.FEATURES * dim))

    def prepare(self, rows: np.ndarray, offsets: np.ndarray) -> Batch:
        if self.pooled:
            rows, starts = workload.as_one_table(rows, offsets, self.rows)
        else:
            starts = np.arange(len(rows) + 1)
        return torch.tensor(rows, dtype=torch.int32), torch.tensor(starts, dtype=torch.int32)

    def lookup(self, batch: Batch) -> torch.Tensor:
        with torch.no_grad():
            return self.module(*batch)

    def step(self, batch: Batch) -> None:
        self.module(*batch).backward(self.grads)


if __name__ == "__main__":
    serve(Fbgemm)
