"""Tables under a budget on two ranks: `tiers_job.py FOLDER`. `test_tiers.py` judges it."""

import os
import pickle
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import heter_ps.torch as H
from tables import contents


def train(rank, folder, **options):
    """The second rank runs out of data first. Gives the rows as saved, and the size of the file."""
    module = H.Embedding(64, seed=1, dtype="bfloat16", **options)
    wrapped, optimizer = DistributedDataParallel(module), H.SparseOptimizer(module)
    random = torch.Generator().manual_seed(rank)
    batches = torch.randint(20_000, (40 - 10 * rank, 200), generator=random)
    with H.join(wrapped, optimizer):
        for keys, after in zip(batches, batches.roll(-1, 0), strict=True):
            loss = (wrapped(keys) - 1).square().sum()
            module.prefetch(after)
            loss.backward()
            optimizer.step()
    then, pending = contents(module.table), H.save(folder, module, wait=False)
    module(batches[0]).sum().backward()
    optimizer.step()
    pending.wait()
    return then, module.table.counters().file_bytes


def main(folder):
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)
    small = train(rank, folder / "small", memory_bytes=1 << 20, spill_dir=folder)
    (folder / f"found{rank}").write_bytes(pickle.dumps((small, train(rank, folder / "whole"))))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
