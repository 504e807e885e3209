"""FM and DeepFM in plain PyTorch on a Criteo file: `python -m ... FILE fm|deepfm`.

The features, model and optimizer are those of `heter-ps train`. Only the training loop is timed:
the file is parsed and its vocabulary built beforehand, which `heter-ps train` does as it goes.
"""

from __future__ import annotations

import json
import math
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from peers.clicks import CATEGORIES, INTEGERS
from peers.models import BATCH, DIM, HOLDOUT, LEARNING_RATE

SLOTS = INTEGERS + CATEGORIES
LAYERS = [(SLOTS * DIM, 128), (128, 64), (64, 1)]


def read(path: Path) -> tuple[torch.Tensor, torch.Tensor, int]:
    """Labels, row numbers and the count of rows. Row 0 stands for keys unseen in training."""
    lines = path.read_text().splitlines()
    training = len(lines) - round(len(lines) * HOLDOUT)
    vocabulary: dict[tuple[int, str], int] = {}
    labels, rows = np.empty(len(lines), np.float32), np.empty((len(lines), SLOTS), np.int64)
    for number, line in enumerate(lines):
        labels[number], *fields = line.split("\t")
        for slot, field in enumerate(fields[:INTEGERS]):
            if field and int(field) > 2:
                fields[slot] = f"bucket {int(math.log(int(field)) ** 2)}"
        if number < training:
            rows[number] = [
                vocabulary.setdefault(k, len(vocabulary) + 1) for k in enumerate(fields)
            ]
        else:
            rows[number] = [vocabulary.get(key, 0) for key in enumerate(fields)]
    return torch.from_numpy(labels), torch.from_numpy(rows), len(vocabulary) + 1


class Model(nn.Module):
    def __init__(self, rows: int, deep: bool) -> None:
        super().__init__()
        # One table for the linear weight and the vector: one sparse update a step, not two.
        weights = torch.randn(rows, 1 + DIM) * 0.01
        weights[0] = weights[:, 0] = 0
        self.table = nn.Embedding.from_pretrained(weights, freeze=False, sparse=True)
        self.bias = nn.Parameter(torch.zeros(()))
        layers = [module for shape in LAYERS for module in (nn.Linear(*shape), nn.ReLU())]
        self.mlp = nn.Sequential(*layers[:-1]) if deep else None

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        linear, vectors = self.table(rows).split([1, DIM], dim=2)
        pairs = 0.5 * (vectors.sum(1).square().sum(1) - vectors.square().sum((1, 2)))
        logits = self.bias + linear.sum((1, 2)) + pairs
        return logits if self.mlp is None else logits + self.mlp(vectors.flatten(1)).squeeze(1)


def auc(labels: np.ndarray, scores: np.ndarray) -> float:
    negatives = np.sort(scores[labels == 0])
    sides = (np.searchsorted(negatives, scores[labels == 1], side) for side in ("left", "right"))
    return float(sum(sides).mean() / 2 / len(negatives))


def matrix_product_bound() -> float:
    """Examples a second if the MLP's products, three a layer, were all the work."""
    operands = [
        (torch.randn(BATCH, inputs), torch.randn(inputs, outputs), torch.randn(BATCH, outputs))
        for inputs, outputs in LAYERS
    ]
    seconds = []
    for _ in range(200):
        start = time.perf_counter()
        for inputs, weights, grads in operands:
            torch.mm(inputs, weights)
            torch.mm(inputs.T, grads)
            torch.mm(grads, weights.T)
        seconds.append(time.perf_counter() - start)
    return BATCH / median(seconds)


def main(path: str, kind: str) -> None:
    torch.manual_seed(0)
    torch.sparse.check_sparse_tensor_invariants.disable()
    labels, rows, count = read(Path(path))
    training = len(labels) - round(len(labels) * HOLDOUT)
    model = Model(count, deep=kind == "deepfm")
    dense = [weight for weight in model.parameters() if weight is not model.table.weight]
    groups = [{"params": [model.table.weight]}, {"params": dense, "fused": True}]
    optimizer = torch.optim.Adagrad(groups, lr=LEARNING_RATE)
    start = time.perf_counter()
    for batch in torch.randperm(training).split(BATCH):
        optimizer.zero_grad()
        binary_cross_entropy_with_logits(model(rows[batch]), labels[batch]).backward()
        optimizer.step()
    result = {"examples_per_s": training / (time.perf_counter() - start)}
    with torch.no_grad():
        scores = torch.cat([model(batch) for batch in rows[training:].split(4096)])
    result["auc"] = auc(labels[training:].numpy(), scores.numpy())
    if kind == "deepfm":
        result["bound_examples_per_s"] = matrix_product_bound()
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
