"""Prints the seconds of a step of TorchRec's DLRM over our collection, and over its fused one.

The layers are those of the DLRM paper's model for Criteo's Kaggle data. Each feature has one key.
"""

from __future__ import annotations

import json

import torch
from torch import nn
from torchrec import EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.models.dlrm import DLRM
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection
from torchrec.optim import RowWiseAdagrad

import heter_ps
import heter_ps.torch as H
from peers import clicks, workload
from peers.contenders.modules import DIM, FEATURES, ROWS, Work, compare, draw, fill

NAMES = [f"f{number}" for number in FEATURES]
BOTTOM, TOP = [512, 256, 64, DIM], [512, 256, 1]
#: The examples in a batch, and the batches to take.
BATCHES = {256: 120, 4096: 24}


def stepping(collection: nn.Module, keys: torch.Tensor) -> Work:
    torch.manual_seed(0)
    model, size = DLRM(collection, clicks.INTEGERS, BOTTOM, TOP), keys.shape[2]
    dense = [own for name, own in model.named_parameters() if not name.startswith("sparse_arch")]
    optimizer: torch.optim.Optimizer = torch.optim.SGD(dense, workload.LEARNING_RATE)
    if isinstance(collection, H.EmbeddingBagCollection):
        optimizer = H.SparseOptimizer(model, dense=optimizer)
    lengths = torch.ones(len(NAMES) * size, dtype=torch.int64)
    batches = [KeyedJaggedTensor(NAMES, own.flatten(), lengths=lengths).sync() for own in keys]
    numbers, labels = torch.rand(size, clicks.INTEGERS), (torch.rand(size, 1) < 0.25).float()

    def step(at: int) -> None:
        logits = model(numbers, batches[at])
        nn.functional.binary_cross_entropy_with_logits(logits, labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def steps(size: int, batches: int) -> tuple[Work, Work]:
    rows, keys = draw(size, batches)
    tables = [
        EmbeddingBagConfig(name=name, embedding_dim=DIM, num_embeddings=ROWS, feature_names=[name])
        for name in NAMES
    ]
    ours = H.EmbeddingBagCollection(tables, heter_ps.RowwiseAdagrad(workload.LEARNING_RATE))
    fill(ours)
    theirs = FusedEmbeddingBagCollection(
        tables, RowWiseAdagrad, {"lr": workload.LEARNING_RATE}, device=torch.device("cpu")
    )
    return stepping(ours, keys), stepping(theirs, rows)


if __name__ == "__main__":
    print(json.dumps({f"batch {n:,}": compare(steps(n, m), m) for n, m in BATCHES.items()}))
