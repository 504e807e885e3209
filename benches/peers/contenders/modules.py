"""Prints the seconds of 26 features through `heter_ps.torch`, and of 26 of torch's own modules."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from statistics import median

import torch
from torch import nn

import heter_ps
import heter_ps.torch as H
from peers import workload

ROWS, DIM, BATCHES, TURN = 150_000, 16, 240, 12
FEATURES = range(workload.FEATURES)

#: Runs on the batch of that number.
Work = Callable[[int], object]


def draw(keys: int, batches: int = BATCHES) -> tuple[torch.Tensor, torch.Tensor]:
    """Row numbers and their raw ids, as (batch, feature, key)."""
    rows = workload.draw("zipf", ROWS, batches * len(FEATURES) * keys)
    rows = rows.reshape(batches, len(FEATURES), keys)
    return torch.tensor(rows), torch.tensor(workload.raw_keys(rows))


def fill(model: nn.Module) -> None:
    for module in model.modules():
        for table in getattr(module, "tables", {}).values():
            for keys in workload.all_keys(ROWS):
                table.pull(keys)


def stepping(model: nn.ModuleList, optimizer: torch.optim.Optimizer, keys: torch.Tensor) -> Work:
    batches, grads = [own.unbind() for own in keys], torch.rand(keys.shape[2], len(model) * DIM)

    def step(at: int) -> None:
        rows = [module(own) for module, own in zip(model, batches[at], strict=True)]
        torch.cat(rows, dim=1).backward(grads)
        optimizer.step()
        optimizer.zero_grad()

    return step


def steps() -> tuple[Work, Work]:
    rows, keys = draw(256)
    ours = nn.ModuleList(H.Embedding(DIM, heter_ps.Adagrad(0.05)) for _ in FEATURES)
    theirs = nn.ModuleList(nn.Embedding(ROWS, DIM, sparse=True) for _ in FEATURES)
    fill(ours)
    adagrad = torch.optim.Adagrad(theirs.parameters(), 0.05)
    return stepping(ours, H.SparseOptimizer(ours), keys), stepping(theirs, adagrad, rows)


def pooled_lookups() -> tuple[Work, Work]:
    (rows, keys), offsets = draw(8 * workload.BAGS), torch.arange(workload.BAGS) * 8
    ours = H.EmbeddingBagCollection([H.TableConfig(str(at), DIM) for at in FEATURES]).eval()
    theirs = [nn.EmbeddingBag(ROWS, DIM, mode="sum") for _ in FEATURES]
    fill(ours)
    named = [{str(at): (own[at], offsets) for at in FEATURES} for own in keys]
    listed = [own.unbind() for own in rows]
    return (
        torch.no_grad()(lambda at: ours(named[at]).values()),
        torch.no_grad()(
            lambda at: torch.cat(
                [bag(own, offsets) for bag, own in zip(theirs, listed[at], strict=True)], dim=1
            )
        ),
    )


def compare(works: tuple[Work, Work], batches: int = BATCHES) -> list[float]:
    """The seconds that each takes for the median batch."""
    times: list[list[float]] = [[], []]
    for first in range(0, batches, TURN):
        for work, own in zip(works, times, strict=True):
            time.sleep(0.02)  # The other's threads go to sleep.
            for at in range(first, first + TURN):
                start = time.perf_counter()
                work(at)
                own.append(time.perf_counter() - start)
    return list(map(median, times))


if __name__ == "__main__":
    torch.sparse.check_sparse_tensor_invariants.disable()
    cases = {"Embedding, a step at batch 256": steps, "A lookup of bags of 8": pooled_lookups}
    print(json.dumps({cell: compare(build()) for cell, build in cases.items()}))
