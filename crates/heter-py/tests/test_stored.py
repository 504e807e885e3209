"""What earlier releases stored opens whole, and trains on.

`python test_stored.py RELEASE` writes the fixture of the installed release.
"""

import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import heter_ps
from heter_ps.torch import Embedding, EmbeddingBagCollection, SparseOptimizer, TableConfig
from tables import contents

FIXTURES = Path(__file__).parent / "fixtures"


def build():
    waiting = {"admit_after": 3, "max_rows": 20, "eviction": "lfu", "expire_after_steps": 9}
    model = nn.ModuleDict(
        {
            "waiting": Embedding(2, heter_ps.Adam(), **waiting),
            "pooled": EmbeddingBagCollection([TableConfig("a", 3)]),
        }
    )
    return model, SparseOptimizer(model, lr=0.25)


def step(model, optimizer, keys):
    keys = torch.tensor(keys)
    (model["waiting"](keys).sum() + model["pooled"]({"a": keys[None]})["a"].sum()).backward()
    optimizer.step()
    return rows(model)


def rows(model):
    return [contents(model["waiting"].table), contents(model["pooled"].tables["a"])]


def write(release):
    run = build()
    for _ in range(2):
        before = step(*run, [1, 1, 1, -5, -5, -5, 7])
    stored = {"pickled": run, "states": [part.state_dict() for part in run], "before": before}
    torch.save(stored, FIXTURES / f"{release}.pt")
    stored = torch.load(FIXTURES / f"{release}.pt", weights_only=False)
    torch.save({**stored, "after": step(*run, [1, -5])}, FIXTURES / f"{release}.pt")


@pytest.mark.parametrize("release", ["0.1", "0.2"])
@pytest.mark.parametrize("form", ["pickled", "states"])
def test_a_stored_model_trains_on(release, form):
    stored = torch.load(FIXTURES / f"{release}.pt", weights_only=False)
    run = stored["pickled"] if form == "pickled" else build()
    if form == "states":
        for part, state in zip(run, stored["states"], strict=True):
            part.load_state_dict(state)
    assert rows(run[0]) == stored["before"]
    assert step(*run, [1, -5]) == stored["after"] != stored["before"]
    # Key 7 has been counted twice.
    assert 7 not in stored["after"][0] and 7 in step(*run, [7])[0]


if __name__ == "__main__":
    write(sys.argv[1])
