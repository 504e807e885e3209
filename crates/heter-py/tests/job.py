"""What each of two ranks runs under `torchrun`: `job.py FOLDER`. `test_ranks.py` judges it."""

import copy
import os
import pickle
import sys
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch import nn, tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import heter_ps
from heter_ps.torch import Embedding, EmbeddingBagCollection, SparseOptimizer, TableConfig
from tables import contents

TALLY = {"optimizer": heter_ps.SGD(lr=1), "init": 0.0}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        # SGD shows a gradient that is scaled wrongly, and Adagrad one that is applied in parts.
        self.user = Embedding(4, heter_ps.SGD(lr=0.5), max_rows=24, eviction="lru")
        configs = [TableConfig("items", 2, ["seen", "item"], mode="mean")]
        self.items = EmbeddingBagCollection(configs, heter_ps.Adagrad(lr=0.1, eps=1e-3))
        self.head = nn.Linear(8, 1)

    def forward(self, keys):
        pooled = self.items({"seen": keys[:, 2:], "item": keys[:, 1]}).values()
        return self.head(torch.cat([self.user(keys[:, 0]), pooled], 1)).squeeze(1)

    def everything(self):
        return [contents(self.user.table), contents(self.items.table), self.head.weight.tolist()]


def train(rank=0, ranks=1):
    """A hundred steps, each on two batches that are dealt to the ranks."""
    torch.manual_seed(rank)
    model = Model()
    wrapped = DistributedDataParallel(model) if ranks > 1 else model
    optimizers = [SparseOptimizer(wrapped), torch.optim.SGD(wrapped.parameters(), lr=0.1)]
    random = torch.Generator().manual_seed(7)
    for _ in range(100):
        for batch in torch.randint(-20, 20, (2, 8, 5), generator=random):
            keys = batch[rank::ranks]
            (wrapped(keys) - keys.sum(1).sign()).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return model


def error_of(call):
    try:
        call()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def stepped(keys, grad=1.0):
    """The error and the rows after a step of two modules. Without keys there is no backward."""
    modules = nn.ModuleList(Embedding(1, **TALLY) for _ in range(2))
    rows = [module(tensor(keys)).sum() for module in modules]
    if keys:
        (rows[0] + rows[1] * grad).backward()
    return error_of(SparseOptimizer(modules).step), [contents(m.table) for m in modules]


def scaled(overflows):
    module, scaler = Embedding(1, **TALLY), torch.amp.GradScaler("cpu", init_scale=8)
    optimizer = SparseOptimizer(module)
    for factor in (torch.inf if overflows else 1, 1):
        scaler.scale(module(tensor([1])).sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    return scaler.get_scale(), contents(module.table)


def carried(model, folder):
    """Everything in fresh models that got their rows in each way."""
    state, file = model.state_dict(), folder / f"state{dist.get_rank()}.pt"
    on_host = {name: value.detach().cpu() for name, value in state.items()}
    writes = [(torch.save, state), (torch.save, model), (torch.save, on_host), (save_file, state)]
    refusals = [error_of(partial(write, value, file)) for write, value in writes]
    # As release 0.1 saved it.
    torch.save({name: tensor(value.numpy()) for name, value in state.items()}, file)
    model.user.table.save(folder / "user")
    own, whole, restored = Model(), Model(), Model()
    own.load_state_dict(torch.load(file))
    whole.load_state_dict(torch.load(folder / "whole.pt"))
    restored.user.table.restore(folder / "user")
    return {
        "refusals": refusals,
        "own": own.everything(),
        "deepcopy": copy.deepcopy(model).everything(),
        "whole": whole.everything(),
        "restored": contents(restored.user.table),
        "foreign": error_of(lambda: own.load_state_dict(torch.load(folder / "state0.pt"))),
    }


def in_a_loader(module):
    options = {"num_workers": 1, "multiprocessing_context": "fork", "collate_fn": module}
    return error_of(lambda: list(DataLoader(tensor([1]), None, **options)))


def abandoned(rank):
    """Rank 1 stays away from a forward pass."""
    dist.barrier()
    module = Embedding(1, timeout=timedelta(seconds=5))
    return None if rank else error_of(lambda: module(tensor([1])))


def main(folder):
    early, private = Embedding(1), Embedding(1, distributed=False)
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)
    model = train(rank, 2)
    found = {
        "trained": model.everything(),
        "duplicates": stepped([[0, 1, 1, 3, 3], [0, 1, 2, 2, 3]][rank]),
        "one idle": stepped([[1, 2], []][rank]),
        "nan": stepped([1, 2], [1.0, torch.nan][rank]),
        "scaled": scaled(overflows=rank == 1),
        "early": error_of(lambda: early(tensor([1]))),
        "private": (len(private(tensor([rank]))), private.table.keys().tolist()),
        "forked": in_a_loader(model.user),
        **carried(model, folder),
        "abandoned": abandoned(rank),
    }
    (folder / f"found{rank}").write_bytes(pickle.dumps(found))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
