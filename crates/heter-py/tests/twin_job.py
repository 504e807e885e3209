"""The twins on two ranks under `torchrun`: `twin_job.py FOLDER`. `test_twin_ranks.py` judges it."""

import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel

import heter_ps.torch as H
from job import error_of
from twins import Model, batches, train

DATA = batches(6)


def clip(model):
    if model.ours:
        return H.clip_grad_norm_(model, 0.3)
    norm = nn.utils.clip_grad_norm_(model.parameters(), 0.3)
    return norm.full_tensor() if hasattr(norm, "full_tensor") else norm


def clipped(model, data):
    norms, wrapped = [], DistributedDataParallel(model, gradient_as_bucket_view=True)
    clip = nn.utils.clip_grad_norm_
    train(wrapped, model.optimizer(), data, lambda: norms.append(clip(model.parameters(), 0.3)))
    return norms


def uneven(model, data):
    wrapped, optimizer = DistributedDataParallel(model), model.optimizer()
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)
    for longer in range(2):
        with H.join(wrapped, optimizer) if model.ours else wrapped.join():
            for keys in data[: 4 if dist.get_rank() == longer else 2]:
                train(wrapped, optimizer, [keys], lambda: clip(model))
        schedule.step()


def shard(model, **policy):
    mesh = init_device_mesh("cpu", (2,))
    fully_shard(model.user, mesh=mesh, mp_policy=MixedPrecisionPolicy(**policy))
    fully_shard(model.items, mesh=mesh, mp_policy=MixedPrecisionPolicy(**policy))
    return fully_shard(model, mesh=mesh, mp_policy=MixedPrecisionPolicy(**policy))


def sharded(model, data, **policy):
    optimizer, norms = shard(model, **policy).optimizer(), []
    for first, second in data.view(3, 2, -1, 3):
        model(first.flip(1)).backward()
        model.zero_grad(set_to_none=bool(norms))
        model.set_requires_gradient_sync(False)
        model(first).backward()
        model.set_requires_gradient_sync(True)
        train(model, optimizer, [second], lambda: norms.append(clip(model).float()))
    return norms


def two_roots(model, data):
    """Towers that are sharded each on its own, with no root above them."""
    mesh = init_device_mesh("cpu", (2,))
    for tower in (model.user, model.items):
        fully_shard(tower, mesh=mesh)
    train(model, model.optimizer(), data)
    return []


def in_mixed_precision(model, data):
    return sharded(model, data, param_dtype=torch.bfloat16, reduce_dtype=torch.float32)


def with_adam(model):
    return H.SparseOptimizer(model, dense=torch.optim.Adam(model.parameters(), 0.05))


def saved(folder, data):
    """Saves after three steps, also under FSDP2, and gives the weights of an unbroken run."""
    for name, wrap in [("fsdp", shard), ("ddp", DistributedDataParallel)]:
        wrapped = wrap(model := Model(ours=True))
        train(wrapped, optimizer := with_adam(wrapped), data[:3])
        H.save(folder / name, wrapped, optimizer)
    dcp.save(model.state_dict(), checkpoint_id=folder / "dcp")
    halfway = model.weights()
    train(wrapped, optimizer, data[3:])

    resumed, twin = shard(Model(ours=True)), Model(ours=True)
    H.load(folder / "ddp", resumed, optimizer := with_adam(resumed))
    train(resumed, optimizer, data[3:])
    twin.user.table.erase(torch.arange(5))
    dcp.load(state := twin.state_dict(), checkpoint_id=folder / "dcp", planner=H.LoadPlanner())
    twin.load_state_dict(state)
    return {"halfway": [halfway, twin.weights()], "end": [model.weights(), resumed.weights()]}


def refusals(keys):
    wrapped = DistributedDataParallel(Model(ours=True))
    model = shard(Model(ours=True))
    model(keys).backward()

    def joined():
        with wrapped.join():
            wrapped(keys)

    return [error_of(lambda: nn.utils.clip_grad_norm_(model.parameters(), 1)), error_of(joined)]


def interrupted(module):
    if dist.get_rank():
        return None
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        module(torch.tensor([1]))
    except KeyboardInterrupt:
        return "interrupted"


def crossed():
    """The ranks call two equal modules in different orders."""
    modules = [H.Embedding(1, seed=0) for _ in range(2)]
    return error_of(lambda: modules[dist.get_rank()](torch.tensor([1])))


def main(folder):
    rank, found = int(os.environ["RANK"]), {}
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)
    data = DATA[:, rank::2]
    for surround in (clipped, uneven, sharded, two_roots, in_mixed_precision):
        models = [Model(ours) for ours in (False, True)]
        found[surround.__name__] = [(surround(one, data.clone()), one.weights()) for one in models]
    found |= saved(folder, data)
    found["refusals"], found["crossed"] = refusals(data[0]), crossed()
    dist.destroy_process_group()
    dist.init_process_group("gloo", (folder / "again").as_uri(), rank=rank, world_size=2)
    found["interrupted"] = interrupted(H.Embedding(1))
    (folder / f"found{rank}").write_bytes(pickle.dumps(found))
    while not (folder / "found0").exists():
        time.sleep(0.05)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
